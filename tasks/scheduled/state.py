"""What unattended runs remember between them: versions seen, changes pending and notices sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
from filelock import BaseFileLock, FileLock

from backslide.atomic import write_text
from backslide.errors import InputError
from backslide.store.files import Store
from backslide.text.json import digest


def own_folder(store: Store, name: str) -> Path:
    """A folder in the store that git ignores, also where the store's root holds other things."""
    folder = store.root / name
    if not (folder / ".gitignore").exists():
        write_text(folder / ".gitignore", "*\n")
    return folder


@contextmanager
def ledger(store: Store, subject: str) -> Iterator[dict[str, Any]]:
    """One process at a time edits a subject's entries, which are saved unless the block raises."""
    path = _file(store, subject, "json")
    with FileLock(path.with_suffix(".lock")):
        try:
            entries = orjson.loads(path.read_bytes()) if path.exists() else {}
        except orjson.JSONDecodeError:
            raise InputError(f"{path} is damaged. Delete it: it holds no results.") from None
        yield entries
        write_text(path, orjson.dumps(entries, option=orjson.OPT_INDENT_2).decode())


def turn(store: Store, suite_name: str) -> BaseFileLock:
    """Held through an unattended run, as two at once would retire each other's recordings."""
    return FileLock(_file(store, suite_name, "running"))


def _file(store: Store, subject: str, ending: str) -> Path:
    return own_folder(store, "unattended") / f"{digest(subject.encode())}.{ending}"
