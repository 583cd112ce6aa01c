"""The SQL views over a store, in an in-memory DuckDB or exported for other clients."""

import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from backslide.atomic import replacing, write_text
from backslide.errors import InputError
from backslide.jsontext import fingerprint
from backslide.store.files import Store
from backslide.store.schema import TABLES

_SQL = Path(__file__).parents[1] / "sql"
_NOT_NAMES = re.compile(r"--[^\n]*|'[^']*'")
_USES = re.compile(r"\b(?:from|join)\s+(?:main\.)?((?:raw\.)?\w+)|(\w+)\(", re.IGNORECASE)
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "enable_external_file_cache": False,
    "temp_directory": str(Path(tempfile.gettempdir()) / "backslide-duckdb"),
}


def quote(text: str) -> str:
    """Text as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


class Views:
    """Queries on a store. Naming the runs that matter keeps them quick however many others it holds.

    With `comparison_id`, the views show that comparison alone. Each view is defined when first used.
    """

    def __init__(
        self, store: Store, run_ids: Sequence[str] | None = None, comparison_id: str | None = None
    ) -> None:
        self.store = store
        self._definitions = _definitions(store, run_ids, comparison_id)
        self._defined: set[str] = set()
        self._lock = threading.Lock()
        self._database = duckdb.connect(config=_SETTINGS)
        self._database.execute("create schema raw")

    def has(self, name: str) -> bool:
        return f"view {name} as" in self._definitions.get(name, "")

    def rows(self, query: str, *parameters: Any) -> list[dict[str, Any]]:
        with self._cursor(query) as cursor:
            found = cursor.execute(query, parameters).fetchall()
            names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in found]

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(query, *parameters)]

    def frame(self, query: str) -> pl.DataFrame:
        """Takes no parameters, which would make DuckDB hold the whole result twice: use `quote`."""
        with self._cursor(query) as cursor:
            return pl.DataFrame(cursor.sql(query))

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A connection with every view, for queries that users write."""
        with self._lock:
            for name in self._definitions:
                _define(self._database, name, self._definitions, self._defined, defer=True)
        return self._database.cursor()

    @contextmanager
    def _cursor(self, query: str) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with self._lock:
                for name in _uses(query):
                    _define(self._database, name, self._definitions, self._defined, defer=True)
                cursor = self._database.cursor()
            with cursor:
                yield cursor
        except duckdb.Error as error:
            raise_if_damaged(self.store, error)
            raise


def raise_if_damaged(store: Store, error: duckdb.Error) -> None:
    """Turn a failed query into a message that names the damaged file, if there is one."""
    if isinstance(error, duckdb.ParserException | duckdb.CatalogException):
        return
    for path in sorted(store.root.glob("runs/*/*.parquet")):
        try:
            with path.open("rb") as file:
                pl.read_parquet(file) if str(path) in str(error) else pl.read_parquet_schema(file)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            raise InputError(
                f"{path} is damaged. Restore it from a copy, or move the folder {path.parent.name} "
                "out of the store to go on without that run."
            ) from error


def export(store: Store) -> None:
    """Keep `views.duckdb` current. It holds only definitions, so an analyst who has it open blocks no run."""
    definitions = _definitions(store, None, None)
    target, stamp = store.root / "views.duckdb", store.root / "views.stamp"
    wanted = fingerprint(definitions)
    if target.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    with replacing(target) as draft, duckdb.connect(draft, config=_SETTINGS) as database:
        database.execute("begin; create schema raw")
        defined: set[str] = set()
        for name in definitions:
            _define(database, name, definitions, defined, defer=False)
        database.execute("commit")
    write_text(stamp, wanted)


def _define(
    database: duckdb.DuckDBPyConnection,
    name: str,
    definitions: dict[str, str],
    defined: set[str],
    *,
    defer: bool,
) -> None:
    if name in defined or name not in definitions:
        return
    defined.add(name)
    statement = definitions[name]
    for needed in _uses(statement):
        _define(database, needed, definitions, defined, defer=defer)
    if defer:
        statement = statement.replace(f"view {name} as", f"view {name} with (defer_binding) as", 1)
    database.execute(statement)


def _uses(statement: str) -> list[str]:
    return [table or macro for table, macro in _USES.findall(_NOT_NAMES.sub("", statement))]


def _definitions(store: Store, run_ids: Sequence[str] | None, comparison_id: str | None) -> dict[str, str]:
    sources = {}
    for table, schema in TABLES.items():
        patterns = ", ".join(map(quote, store.patterns(table, run_ids)))
        options = "hive_partitioning = false" + ("" if run_ids is None else ", allow_empty = true")
        only = (
            comparison_id and "comparison_id" in schema and f" where comparison_id = {quote(comparison_id)}"
        )
        sources[f"raw.{table}"] = f"create view raw.{table} as from read_parquet([{patterns}], {options})" + (
            only or ""
        )
    return sources | _files()


@cache
def _files() -> dict[str, str]:
    return {
        ".".join(path.relative_to(_SQL).with_suffix("").parts): path.read_text(encoding="utf-8")
        for path in sorted([*_SQL.glob("*.sql"), *_SQL.glob("raw/*.sql")])
    }
