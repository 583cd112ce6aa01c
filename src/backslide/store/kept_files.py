"""Copies of the application's files as they were accepted, so that blame can undo edits without git."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from backslide.atomic import replacing
from backslide.provenance.files import file_hash
from backslide.store.files import Store
from backslide.text.keys import scrub

_MOST_BYTES = 1_000_000


def keep_files(store: Store, hashes: Mapping[str, str], home: Path) -> None:
    """Copy the files that still have these hashes. Hidden and large ones, and any with a key, are left out."""
    for name, wanted in hashes.items():
        with suppress(OSError):
            path = home / name
            if is_hidden(name) or path.stat().st_size > _MOST_BYTES or file_hash(path) != wanted:
                continue
            if scrub(content := path.read_bytes()) == content:
                with replacing(store.own_folder("kept") / wanted) as draft:
                    draft.write_bytes(content)


def kept_file(store: Store, wanted: str) -> bytes | None:
    """The content with this hash, if it was kept on this machine."""
    path = store.root / "kept" / wanted
    return path.read_bytes() if wanted.isalnum() and file_hash(path) == wanted else None


def is_hidden(name: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in Path(name).parts)
