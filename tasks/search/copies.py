"""Copying the user's files into a scratch folder, where another version of the application runs."""

import shutil
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

_MOST_FILES, _MOST_BYTES = 2000, 50_000_000


def copy_or_link(source: Path, target: Path) -> None:
    """Copy a file or folder, or link to one that is too large. One that is gone or unreadable is skipped."""
    with suppress(FileNotFoundError, PermissionError, shutil.Error):
        if _not_worth_copying(source.parent, [source.name]):
            return
        if not _is_small(source):
            target.symlink_to(source)
        elif source.is_dir():
            shutil.copytree(source, target, symlinks=True, ignore=_not_worth_copying)
        else:
            shutil.copy2(source, target)


def _not_worth_copying(folder: str | Path, names: list[str]) -> list[str]:
    """Bytecode, and what is neither file nor folder, such as a socket."""
    paths = [Path(folder, name) for name in names]
    return [
        path.name for path in paths if path.name == "__pycache__" or not (path.is_file() or path.is_dir())
    ]


@lru_cache(4096)
def _is_small(path: Path) -> bool:
    files = list(islice(path.rglob("*"), _MOST_FILES + 1)) if path.is_dir() else [path]
    return len(files) <= _MOST_FILES and sum(file.lstat().st_size for file in files) <= _MOST_BYTES
