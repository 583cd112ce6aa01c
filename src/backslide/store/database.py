"""In-memory DuckDB databases. Starting DuckDB takes as long as several small queries, so they share one."""

import itertools
import tempfile
import weakref
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import duckdb

SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "enable_external_file_cache": False,
    "temp_directory": str(Path(tempfile.gettempdir()) / "backslide-duckdb"),
}

_numbers = itertools.count()
# A finalizer may run inside any query, so it only leaves the database's name here.
_unused: SimpleQueue[str] = SimpleQueue()


class MemoryDatabase:
    """An empty database with a schema `raw`. It lasts while this object does. A `private` one shares nothing."""

    def __init__(self, *, private: bool = False) -> None:
        self._duckdb = duckdb.connect(config=SETTINGS) if private else _shared_duckdb()
        self._name = "memory" if private else f"views_{next(_numbers)}"
        with self._duckdb.cursor() as cursor:
            if not private:
                _detach_unused(cursor)
                cursor.execute(f"attach ':memory:' as {self._name}")
                weakref.finalize(self, _unused.put, self._name)
            cursor.execute(f"create schema {self._name}.raw")

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._duckdb.cursor().execute(f"use {self._name}")


@cache
def _shared_duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=SETTINGS)


def _detach_unused(cursor: duckdb.DuckDBPyConnection) -> None:
    while True:
        try:
            cursor.execute(f"detach {_unused.get_nowait()}")
        except Empty:
            return
