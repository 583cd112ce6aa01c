"""The SQL views over a store, in an in-memory DuckDB or exported for other clients."""

import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import polars as pl

from backslide.atomic import replacing, write_text
from backslide.errors import InputError
from backslide.store.files import Store
from backslide.store.packs import damaged, published
from backslide.store.schema import TABLES
from backslide.store.sources import quote as quote
from backslide.store.sources import seed_packs, sources
from backslide.text.json import fingerprint

T = TypeVar("T")

_SQL = Path(__file__).parents[1] / "sql"
_NOT_NAMES = re.compile(r"--[^\n]*|'[^']*'")
_USES = re.compile(r"\b(?:from|join)\s+(?:main\.)?((?:raw\.)?\w+)|(\w+)\(", re.IGNORECASE)
_FOR_OLDER_CLIENTS = {"storage_compatibility_version": "v1.3.0"}
_VANISHED = re.compile(r"No such file|No files found|cannot find the")
_TRIES = 50
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "enable_external_file_cache": False,
    "temp_directory": str(Path(tempfile.gettempdir()) / "backslide-duckdb"),
}


class Views:
    """Queries on a store. Naming the runs that matter keeps them quick however many others it holds.

    With `comparison_id`, the views show that comparison alone. Each view is defined when first used.
    """

    def __init__(
        self, store: Store, run_ids: Sequence[str] | None = None, comparison_id: str | None = None
    ) -> None:
        self.store = store
        self._run_ids, self._comparison_id = run_ids, comparison_id
        self._lock = threading.Lock()
        self._bind()

    def _bind(self) -> None:
        """Find where the runs' rows lie now."""
        self._packs: tuple[int, ...] | None = None
        while self._packs != (packs := published(self.store.root)):
            self.store.fetch(self._run_ids)
            self._packs = packs
        self._definitions = _definitions(self.store, self._run_ids, self._comparison_id)
        self._defined: set[str] = set()
        self._database = duckdb.connect(config=_SETTINGS)
        self._database.execute("create schema raw")

    def has(self, name: str) -> bool:
        return f"view {name} as" in self._definitions.get(name, "")

    def rows(self, query: str, *parameters: Any) -> list[dict[str, Any]]:
        def read(cursor: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
            found = cursor.execute(query, parameters).fetchall()
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in found]

        return self._answer(_uses(query), read)

    def column(self, query: str, *parameters: Any) -> list[Any]:
        return [next(iter(row.values())) for row in self.rows(query, *parameters)]

    def frame(self, query: str) -> pl.DataFrame:
        """Give a query's result as a frame. Use `quote` for values: with parameters DuckDB holds the result twice."""
        return self._answer(_uses(query), lambda cursor: pl.DataFrame(cursor.sql(query)))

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
                    if script := _script(names, self._definitions, self._defined, defer=True):
                        self._database.execute(script)
                    cursor, packs = self._database.cursor(), self._packs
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


def export(store: Store) -> Path:
    """Keep `views.duckdb` current. It holds only definitions, so an analyst who has it open blocks no run."""
    seed_packs(store)
    definitions = _definitions(store, None, None)
    target, stamp = store.root / "views.duckdb", store.root / "views.stamp"

    def expected_stamp() -> str:
        return f"{fingerprint(definitions)} {target.stat().st_size}"

    if target.exists() and stamp.exists() and stamp.read_bytes() == expected_stamp().encode():
        return target
    # DuckDB cannot create a database under every name that a store may have, such as one with a question mark.
    with tempfile.TemporaryDirectory() as folder, replacing(target) as draft:
        with duckdb.connect(
            made := Path(folder, target.name), config=_SETTINGS | _FOR_OLDER_CLIENTS
        ) as database:
            # One call, so that it runs beside the interpreter and not in turns with it.
            database.execute(
                f"begin; create schema raw; {_script(definitions, definitions, set(), defer=False)} commit"
            )
        draft.write_bytes(made.read_bytes())
    write_text(stamp, expected_stamp())
    return target


def _script(names: Iterable[str], definitions: dict[str, str], defined: set[str], *, defer: bool) -> str:
    """The statements that define these names and what they use, less those already `defined`."""
    statements = []
    for name in names:
        if name in definitions and name not in defined:
            defined.add(name)
            statement = definitions[name]
            statements.append(_script(_uses(statement), definitions, defined, defer=defer))
            if defer:
                statement = statement.replace(f"view {name} as", f"view {name} with (defer_binding) as", 1)
            statements.append(statement.rstrip().removesuffix(";") + ";\n")
    return "".join(statements)


def _uses(statement: str) -> list[str]:
    return [table or macro for table, macro in _USES.findall(_NOT_NAMES.sub("", statement))]


def _definitions(store: Store, run_ids: Sequence[str] | None, comparison_id: str | None) -> dict[str, str]:
    tables = {}
    for table, query in sources(store, run_ids).items():
        if comparison_id and "comparison_id" in TABLES[table]:
            query = f"from ({query}) where comparison_id = {quote(comparison_id)}"
        tables[f"raw.{table}"] = f"create view raw.{table} as {query}"
    return tables | _files()


@cache
def _files() -> dict[str, str]:
    return {
        ".".join(path.relative_to(_SQL).with_suffix("").parts): path.read_text(encoding="utf-8")
        for path in sorted([*_SQL.glob("*.sql"), *_SQL.glob("raw/*.sql")])
    }
