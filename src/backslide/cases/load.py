"""Load and check cases, from files, a frame or `Case` objects."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from backslide.case import Case
from backslide.cases.dataset import Dataset
from backslide.cases.holdout import mark_frozen
from backslide.cases.layout import Layout
from backslide.cases.problems import Problems, shown
from backslide.cases.readers.files import find_files, read_frame
from backslide.cases.readers.includes import own_records
from backslide.cases.readers.sizes import refuse_too_many_rows
from backslide.cases.rows import FrameBuilder
from backslide.cases.schema import CASES, UNIQUE_ID
from backslide.cases.signature import Signature
from backslide.cases.source import Source
from backslide.errors import InputError

__all__ = ["Dataset", "load_cases"]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which finds no cycles in records and takes a fifth of the loading time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@collector_paused()
def load_cases(
    source: Any,
    *,
    base: Path,
    task: Callable | None = None,
    columns: Mapping[str, str] | None = None,
    types: Mapping[str, Any] | None = None,
    check_frozen: bool = True,
    whole_suite: bool = True,
) -> Dataset:
    """Read and check cases. Raises one InputError that lists every problem, with its file and row.

    `columns` maps a file's column to a field, as in `{"text": "input"}`. `types` gives a column a type, over
    the task's annotation. Edits of frozen cases are detected only if `task` is given. Pass `whole_suite=False`
    for one file of several: it may then be empty or lack a mapped column, and no case is marked as frozen.
    """
    layout = Layout(Signature(task), columns or {}, types or {})
    dataset = Dataset(layout)
    problems = Problems()
    rows = FrameBuilder(dataset)

    def opened(name: str, path: Path) -> Source:
        return Source(name, path, problems, layout.role, layout.wants_text)

    if hasattr(type(source), "columns"):
        frame = opened("the frame", base)
        rows.add_records(
            frame, read_frame(frame, source.collect() if type(source) is pl.LazyFrame else source)
        )
    else:
        items = _items(source)
        paths = [item for item in items if isinstance(item, str | os.PathLike)]
        dataset.files = find_files(paths, base, problems)
        refuse_too_many_rows(dataset.files)

        def add_file(path: Path, config: Source | None = None) -> None:
            name = os.path.relpath(path, base) if path.is_relative_to(base.absolute()) else str(path)
            file = opened(name, path)
            if config:
                file.shared, file.base = config.shared, config.folder
            included: list[Path] = []
            rows.add_records(file, own_records(file, included))
            refuse_too_many_rows(included)
            for other in included:
                if other in dataset.files:
                    file.problem(
                        None, f"it names {other.name}, which is loaded already. Name each file once."
                    )
                else:
                    dataset.files.append(other)
                    add_file(other, file)

        for path in list(dataset.files):
            add_file(path)
        if len(paths) < len(items):
            listed = opened("the list of cases", base)
            listed.unit = "item"
            others = [(n, item) for n, item in enumerate(items, 1) if not isinstance(item, str | os.PathLike)]
            if all(isinstance(item, Case) for _, item in others):
                rows.add_cases(listed, others)
            else:
                listed.opaque = True
                rows.add_records(listed, iter(others))

    dataset.frame = rows.frame()
    _check_rows(dataset)
    if whole_suite:
        _check_suite(dataset, problems)
        problems.raise_any()
        mark_frozen(dataset, problems, check=check_frozen and task is not None)
    problems.raise_any()
    return dataset


def _items(source: Any) -> list[Any]:
    if isinstance(source, str | os.PathLike | Case):
        return [source]
    if isinstance(source, Mapping) or not hasattr(source, "__iter__"):
        raise InputError(f"cases={shown(source)} cannot be read. Give a path, a list of Case or a frame.")
    return list(source)


def _check_suite(dataset: Dataset, problems: Problems) -> None:
    if not len(dataset) and not problems:
        names = ", ".join(source.name for source in dataset.sources) or "the list of cases"
        problems.add(names, "there are no cases. Add at least one, below a header if it is a table.")
    if len(dataset):
        for column in dataset.layout.unused_columns.values():
            if not all(source.made for source in dataset.sources):
                message = 'no case has this column. Map from a column to a field, as in {"text": "input"}.'
                problems.add(f"columns={{{shown(column)}: ...}}", message)


def _check_rows(dataset: Dataset) -> None:
    if CASES.holds(dataset.frame):
        return
    ids = dataset.frame["case_id"].to_list()
    first_use = {case_id: row for row, case_id in reversed(list(enumerate(ids)))}
    for row, rule in CASES.breaches(dataset.frame):
        source, cause = dataset.source_of(row), rule.problem
        if rule is UNIQUE_ID:
            where = dataset.where(first_use[ids[row]]).removeprefix(f"{source.name}, ")
            cause = f"the id {shown(ids[row])} is already used in {where}. Give each case its own id."
        source.problem(dataset.places[row], cause)
