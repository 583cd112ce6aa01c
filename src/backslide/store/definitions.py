"""The statements that define the views, and the order that they need."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from backslide.store.files import Store
from backslide.store.schema import TABLES
from backslide.store.sources import quote, sources

_SQL = Path(__file__).parents[1] / "sql"
_NOT_NAMES = re.compile(r"--[^\n]*|'[^']*'")
_USES = re.compile(r"\b(?:from|join)\s+(?:main\.)?((?:raw\.)?\w+)|(\w+)\(", re.IGNORECASE)


def defining_script(
    names: Iterable[str], definitions: dict[str, str], defined: set[str], *, defer: bool
) -> str:
    """The statements that define these names and what they use, less those already `defined`."""
    statements = []
    for name in names:
        if name in definitions and name not in defined:
            defined.add(name)
            statement = definitions[name]
            statements.append(defining_script(names_used(statement), definitions, defined, defer=defer))
            if defer:
                statement = statement.replace(f"view {name} as", f"view {name} with (defer_binding) as", 1)
            statements.append(statement.rstrip().removesuffix(";") + ";\n")
    return "".join(statements)


def names_used(statement: str) -> list[str]:
    """The views and macros that a statement may use."""
    return [table or macro for table, macro in _USES.findall(_NOT_NAMES.sub("", statement))]


def definitions_for(store: Store, run_ids: Sequence[str] | None, comparison_id: str | None) -> dict[str, str]:
    """The statement that defines each stored table, view and macro, by its name."""
    tables = {}
    for table, query in sources(store, run_ids).items():
        if comparison_id and "comparison_id" in TABLES[table]:
            query = f"from ({query}) where comparison_id = {quote(comparison_id)}"
        tables[f"raw.{table}"] = f"create view raw.{table} as {query}"
    return tables | view_files()


@cache
def view_files() -> dict[str, str]:
    return {
        ".".join(path.relative_to(_SQL).with_suffix("").parts): path.read_text(encoding="utf-8")
        for path in sorted([*_SQL.glob("*.sql"), *_SQL.glob("raw/*.sql")])
    }
