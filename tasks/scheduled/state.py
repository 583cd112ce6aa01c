"""What unattended runs remember between them: versions seen, changes pending and notices sent."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import orjson
from filelock import BaseFileLock, FileLock

from backslide.atomic import write_text
from backslide.errors import InputError
from backslide.store.files import Store
from backslide.text.json import digest

State = TypeVar("State")


@contextmanager
def saved_state(store: Store, subject: str, kind: type[State]) -> Iterator[State]:
    """Yield a subject's state for editing, to one process at a time. It is saved unless the block raises."""
    from pydantic import TypeAdapter, ValidationError

    path = _file(store, subject, "json")
    with FileLock(path.with_suffix(".lock")):
        try:
            state = TypeAdapter(kind).validate_json(path.read_bytes() if path.exists() else "{}")
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it: it holds no results.") from None
        yield state
        write_text(path, orjson.dumps(state, option=orjson.OPT_INDENT_2).decode())


def run_lock(store: Store, suite_name: str) -> BaseFileLock:
    """Give the lock that an unattended run holds, since two at once would retire each other's recordings."""
    return FileLock(_file(store, suite_name, "running"))


def _file(store: Store, subject: str, ending: str) -> Path:
    return store.own_folder("unattended") / f"{digest(subject.encode())}.{ending}"
