"""Queries on the SQL views over a store."""

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import duckdb
import polars as pl

from backslide.errors import InputError
from backslide.store.database import MemoryDatabase
from backslide.store.definitions import defining_script, definitions_for, names_used
from backslide.store.files import Store
from backslide.store.packs import damaged, published
from backslide.store.sources import quote as quote

T = TypeVar("T")

_VANISHED = re.compile(r"No such file|No files found|cannot find the")
_TRIES = 50


class Views:
    """Queries on a store. Naming the runs that matter keeps them quick however many others it holds.

    With `comparison_id`, the views show that comparison alone. Each view is defined when first used.
    Users' own queries may change DuckDB's settings, so they need `private` views, which share nothing.
    """

    def __init__(
        self,
        store: Store,
        run_ids: Sequence[str] | None = None,
        comparison_id: str | None = None,
        *,
        private: bool = False,
    ) -> None:
        self.store = store
        self._run_ids, self._comparison_id = run_ids, comparison_id
        self._lock, self._private = threading.Lock(), private
        self._bind()

    def _bind(self) -> None:
        """Find where the runs' rows lie now."""
        self._packs: tuple[int, ...] | None = None
        while self._packs != (packs := published(self.store.root)):
            self.store.fetch(self._run_ids)
            self._packs = packs
        self._definitions = definitions_for(self.store, self._run_ids, self._comparison_id)
        self._defined: set[str] = set()
        self._database = MemoryDatabase(private=self._private)

    def has(self, name: str) -> bool:
        return f"view {name} as" in self._definitions.get(name, "")

    def rows(self, query: str, *parameters: Any) -> list[dict[str, Any]]:
        def read(cursor: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
            found = cursor.execute(query, parameters).fetchall()
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in found]

        return self._answer(names_used(query), read)

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(query, *parameters)]

    def frame(self, query: str) -> pl.DataFrame:
        """Give a query's result as a frame. Use `quote` for values: with parameters DuckDB holds the result twice."""
        return self._answer(names_used(query), lambda cursor: pl.DataFrame(cursor.sql(query)))

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A connection with every view, for queries that users write."""
        return self._answer(list(self._definitions), lambda _: self._database.cursor())

    def _answer(self, names: list[str], read: Callable[[duckdb.DuckDBPyConnection], T]) -> T:
        """Define the views that a query needs and run it, again if a compaction moved rows meanwhile."""
        failures: list[str] = []
        while True:
            try:
                with self._lock:
                    if failures or self._packs != published(self.store.root):
                        self._bind()
                    database, packs = self._database, self._packs
                    cursor = database.cursor()
                    if script := defining_script(names, self._definitions, self._defined, defer=True):
                        cursor.execute(script)
                with cursor:
                    answer = read(cursor)
                if packs == published(self.store.root):
                    return answer
            except (duckdb.Error, OSError, pl.exceptions.ComputeError) as error:
                # Polars raises for DuckDB what goes wrong after the first rows.
                if not _VANISHED.search(str(error)) or str(error) in failures or len(failures) > _TRIES:
                    raise_if_damaged(self.store, error)
                    raise
                failures.append(str(error))


def raise_if_damaged(store: Store, error: Exception) -> None:
    """Turn a failed query into a message that names the damaged file, if there is one."""
    if isinstance(error, duckdb.ParserException | duckdb.CatalogException):
        return
    for path in sorted([*store.root.glob("runs/*/*.parquet"), *store.root.glob("packs/*.parquet")]):
        try:
            with suppress(FileNotFoundError), path.open("rb") as file:
                pl.read_parquet(file) if str(path) in str(error) else pl.read_parquet_schema(file)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise damaged(path) from error
    if _VANISHED.search(str(error)) and str(store.root) in str(error):
        for path in store.packs().files():
            if path.name in str(error) and not path.exists():
                raise damaged(path) from error
        raise InputError(f"{store.name} was compacted or moved during the query. Try again.") from error
