"""The SQL of the stored tables: which files each one reads, so that every row is seen once (see packs.py)."""

import glob
from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from backslide.store.files import SEED_RUN, Store, seed_with
from backslide.store.packs import PARTS, PRUNED, SEED, TABLE, pack_file, published
from backslide.store.schema import TABLES

_SQL_TYPES = {
    pl.String: "varchar",
    pl.Boolean: "boolean",
    pl.Int64: "bigint",
    pl.Float64: "double",
    pl.Datetime: "timestamp",
}


def quote(text: str) -> str:
    """Text as an SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def seed_packs(store: Store) -> None:
    """Views that are defined after this stay right through every later compaction."""
    schemas = {table: {**schema, "slot": pl.Int64()} for table, schema in TABLES.items()}
    for table, schema in (schemas | {"parts": PARTS}).items():
        if not (seed := pack_file(store.root, table, SEED)).exists():
            store.own_folder("packs")
            seed_with(seed, schema)


def sources(store: Store, run_ids: Sequence[str] | None) -> dict[str, str]:
    """A query for each table, over the given runs or over all."""
    root = glob.escape(str(store.root))
    if run_ids is None and (published(store.root) or pack_file(store.root, "parts", SEED).exists()):
        seed_packs(store)
        return {table: _whole(store, root, table) for table in TABLES}
    folders = ["*"] if run_ids is None else [SEED_RUN, *map(glob.escape, dict.fromkeys(run_ids))]
    packed: dict[str, list[tuple[str, str, int, int]]] = {table: [] for table in TABLES}
    if published(store.root):
        for table, *part in (
            store.packs().parts(run_ids).select(TABLE, "run_id", "name", "slot", "pack").rows()
        ):
            packed[table].append(tuple(part))
    return {table: _chosen(store, root, table, folders, packed[table]) for table in TABLES}


def null_row(table: str) -> str:
    """A query with the table's columns and types, which reads no file."""
    return "select " + ", ".join(
        f'null::{_sql_type(kind)} as "{name}"' for name, kind in TABLES[table].items()
    )


def _whole(store: Store, root: str, table: str) -> str:
    return f"""
        with parts as materialized (
            select run_id, name, max(slot) as slot
            from {_read([f"{root}/packs/parts-*.parquet"])}
            where name like '{table}-%'
            group by run_id, name
        )
        select * exclude (filename)
        from {_read([f"{root}/runs/*/{table}-*.parquet"], "filename = true", *_columns(store, table))} as loose
        anti join parts on loose.run_id = parts.run_id and parse_filename(filename) = name
        union all
        select * exclude (slot)
        from {_read([f"{root}/packs/{table}-*.parquet"], *_columns(store, table, packed=True))}
        semi join parts using (slot)
    """


def _chosen(
    store: Store, root: str, table: str, folders: list[str], packed: list[tuple[str, str, int, int]]
) -> str:
    """As `_whole`, with the lists of the packs already looked up."""
    loose = [f"{root}/runs/{folder}/{table}-*.parquet" for folder in folders]
    options = ["allow_empty = true", *_columns(store, table)]
    if not packed:
        return f"from {_read(loose, *options)}"
    replaced = ", ".join(quote(f"{run_id}/{name}") for run_id, name, _, _ in packed)
    query = (
        f"select * exclude (filename) from {_read(loose, 'filename = true', *options)} "
        f"where run_id || '/' || parse_filename(filename) not in ({replaced})"
    )
    if kept := {slot: pack for _, _, slot, pack in packed if slot != PRUNED}:
        paths = [f"{root}/packs/{table}-{pack}.parquet" for pack in sorted(set(kept.values()))]
        files = _read(paths, *_columns(store, table, packed=True))
        query += (
            f" union all select * exclude (slot) from {files} where slot in ({', '.join(map(str, kept))})"
        )
    return query


def _read(patterns: Iterable[str], *options: str) -> str:
    return f"read_parquet([{', '.join(map(quote, patterns))}], {', '.join(['hive_partitioning = false', *options])})"


def _columns(store: Store, table: str, *, packed: bool = False) -> list[str]:
    """State the columns, so that those which older files lack read as null. That slows a query, so only then."""
    if not store.has_older_files:
        return []
    columns = TABLES[table] | ({"slot": pl.Int64()} if packed else {})
    schema = ", ".join(
        f"'{name}': {{name: '{name}', type: '{_sql_type(kind)}', default_value: null}}"
        for name, kind in columns.items()
    )
    return [f"schema = map {{{schema}}}"]


def _sql_type(kind: Any) -> str:
    if isinstance(kind, pl.List):
        return f"{_sql_type(kind.inner)}[]"
    if isinstance(kind, pl.Struct):
        fields = ", ".join(f'"{field.name}" {_sql_type(field.dtype)}' for field in kind.fields)
        return f"struct({fields})"
    return _SQL_TYPES[kind.base_type()]
