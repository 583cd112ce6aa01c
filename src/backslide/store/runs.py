"""Finding stored runs."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import duckdb
import orjson

from backslide.errors import InputError
from backslide.store.files import Store
from backslide.store.journal import recover
from backslide.store.views import Views, export

_RUN = """
    select runs.*, suite_file, task_hash, graders, gate, options
    from runs join raw.starts using (run_id)
    order by runs.started_at desc
"""


def open_store(root: str | os.PathLike[str] | None = None) -> Store:
    """An existing store, with the results of killed runs landed and its exported views current."""
    store = Store(root)
    recover(store)
    refresh_export(store)
    return store


def refresh_export(store: Store) -> None:
    # A read-only or damaged store cannot take the file, and can still answer queries on its sound runs.
    with suppress(OSError, duckdb.Error):
        export(store)


def describe(views: Views) -> list[dict[str, Any]]:
    """The rows of `runs`, newest first, each with the graders, gate and options that it ran with."""
    runs = views.rows(_RUN)
    for run in runs:
        for name in ("graders", "gate", "options"):
            run[name] = orjson.loads(run[name])
    return runs


def newest_first(store: Store, suite: str | None = None) -> Iterator[dict[str, Any]]:
    """Reads a few runs at a time, as the one wanted is usually recent."""
    waiting, count = store.run_ids(), 8
    while waiting:
        # Ids sort by the second only, so runs of one second stay in one batch.
        second = waiting[-min(count, len(waiting))].rpartition("-")[0]
        batch = [run_id for run_id in waiting if run_id >= second]
        yield from (run for run in describe(Views(store, batch)) if suite in (None, run["suite"]))
        waiting, count = waiting[: -len(batch)], count * 4


def find_run(store: Store, name: str | None, suite: str | None = None) -> str:
    """The id of a run, from the id, its start or its end. None or "latest" is the newest run."""
    if name in (None, "latest"):
        if run := next(newest_first(store, suite), None):
            return str(run["run_id"])
        raise InputError(f"The store at {store.root} has no run yet. Make one with `backslide run SUITE.py`.")
    found = [run_id for run_id in store.run_ids() if run_id.startswith(name) or run_id.endswith(name)]
    if len(found) == 1:
        return found[0]
    problem = f'{len(found)} runs match "{name}"' if found else f'No run matches "{name}"'
    raise InputError(
        f"{problem} in {store.root}. List them with: "
        'backslide sql "select run_id, suite, verdict from runs order by started_at"'
    )
