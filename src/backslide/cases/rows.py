"""Turn records and `Case` objects into the rows of the cases frame."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import orjson
import polars as pl

from backslide.case import DEFAULT_CATEGORY, Case
from backslide.cases import checks
from backslide.cases.attachments import inlined
from backslide.cases.dataset import Dataset
from backslide.cases.layout import Parts
from backslide.cases.limits import MAX_CASES, MAX_COLUMNS
from backslide.cases.problems import Place, shown
from backslide.cases.read_json import TOO_DEEP
from backslide.cases.schema import COLUMNS
from backslide.cases.source import Records, Source
from backslide.cases.values import as_flag, as_label, is_marked
from backslide.errors import InputError
from backslide.jsontext import digest, fingerprint, to_json

_BATCH = 10_000
_RAW = COLUMNS | dict.fromkeys(("inputs", "expect", "metadata"), pl.Binary) | {"named": pl.Boolean}


class Rows:
    """Fills a dataset in batches, so that only the frame grows with the number of cases."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._layout = dataset.layout
        self._batch: list[tuple] = []
        self._frames = [pl.DataFrame(schema=_RAW)]

    def add_records(self, source: Source, records: Records) -> None:
        self._start(source)
        plans: dict[tuple[str, ...], Any] = {}
        for place, record in records:
            if not isinstance(record, dict) or len(record) > MAX_COLUMNS:
                source.problem(
                    place, f'{shown(record)} is not a case. Write an object such as {{"input": "Hi"}}.'
                )
                continue
            columns = tuple(record)
            if columns not in plans:
                plans[columns] = self._layout.plan(columns)
            try:
                parts = self._layout.split(record, plans[columns], source.cells)
                if source.shared or "vars" in record or "checks" in parts[2]:
                    self._follow_other_tools(source, record, parts)
                self._add(source, place, parts)
            except* (ValueError, OSError) as group:
                for error in group.exceptions:
                    source.problem(place, str(error))

    def add_cases(self, source: Source, cases: Iterable[tuple[int, Case]]) -> None:
        self._start(source)
        source.made = source.opaque = True
        only = self._layout.signature.only
        for place, case in cases:
            try:
                for name in ("inputs", "expect", "metadata"):
                    if not isinstance(value := getattr(case, name), dict):
                        key = "output" if name == "expect" else only
                        raise ValueError(f'{name} must be a dict. Write {name}={{"{key}": {shown(value)}}}.')
                if only != "input" and "input" in case.inputs and only not in case.inputs:
                    inputs = {only if name == "input" else name: item for name, item in case.inputs.items()}
                    case = replace(case, inputs=inputs)
                if case.expect.get("checks"):
                    parsed = checks.parse_checks(case.expect["checks"])
                    if parsed != case.expect["checks"]:
                        case = replace(case, expect={**case.expect, "checks": parsed})
                labels = {"id": case.id, "category": case.category, "difficulty": case.difficulty}
                fields: dict[str, Any] = {
                    key: as_label(item) for key, item in labels.items() if item is not None
                }
                fields |= {"holdout": as_flag(case.holdout), "must_pass": as_flag(case.must_pass)}
                self._add(source, place, (fields, case.inputs, case.expect, case.metadata), case)
            except (ValueError, OSError) as error:
                source.problem(place, str(error))

    def frame(self) -> pl.DataFrame:
        self._flush()
        frame = pl.concat(self._frames, rechunk=True).cast(COLUMNS)  # type: ignore[arg-type]
        return _numbered_twins(frame).drop("named")

    def _start(self, source: Source) -> None:
        self._dataset.sources.append(source)
        self._dataset.starts.append(len(self._dataset.places))

    def _follow_other_tools(self, source: Source, record: dict[str, Any], parts: Parts) -> None:
        """The checks and variables that promptfoo and pydantic-evals give every case, and `{{name}}`."""
        _, inputs, expect, metadata = parts
        defaults = source.shared.get("defaultTest") or {}
        if not isinstance(defaults, dict):
            raise ValueError('"defaultTest" is not an object. Write it out in this file.')
        for name, value in (defaults.get("vars") or {}).items():
            inputs.setdefault(name, value)
        shared = checks.parse_checks(defaults.get("assert") or [])
        shared += checks.parse_evaluators(source.shared.get("evaluators") or [])
        if shared:
            expect["checks"] = [*expect.get("checks", []), *shared]
        if any(key == "vars" or key.startswith("__expected") for key in record):
            for name in inputs.keys() - self._layout.attachments:
                inputs[name] = inlined(inputs[name], source.folder)
            if "checks" in expect:
                expect["checks"] = checks.fill_variables(expect["checks"], metadata | inputs)

    def _add(self, source: Source, place: Place, parts: Parts, made: Case | None = None) -> None:
        fields, inputs, expect, metadata = parts
        dataset = self._dataset
        if misfit := self._layout.signature.misfit(inputs, metadata):
            raise ValueError(misfit)
        identity = dataset.identity(inputs, source)
        if source.opaque:
            dataset.objects[len(dataset.places)] = made or Case("", "", inputs, expect, None, metadata)
            texts = to_json(inputs), to_json(expect), to_json(metadata)
            content = to_json([identity, expect], canonical=True)
        else:
            try:
                texts = orjson.dumps(inputs), orjson.dumps(expect), orjson.dumps(metadata)
                content = orjson.dumps([identity, expect], option=orjson.OPT_SORT_KEYS)
            except TypeError as error:
                broken = "it holds half of a Unicode character (a lone surrogate). Remove that escape."
                raise ValueError(broken if "surrogate" in str(error) else TOO_DEEP) from None
        case_id = fields.get("id")
        category = fields.get("category") or metadata.get("category")
        self._batch.append(
            (
                case_id or content_id(identity or metadata or expect),
                category if category and isinstance(category, str) else DEFAULT_CATEGORY,
                fields.get("difficulty") or None,
                *texts,
                fields.get("holdout", False),
                fields.get("must_pass", False),
                is_marked(metadata.get("bug")),
                digest(content),
                bool(case_id),
            )
        )
        dataset.places.append(place)
        if len(self._batch) >= _BATCH:
            self._flush()

    def _flush(self) -> None:
        if len(self._dataset.places) > MAX_CASES:
            raise InputError(f"There are more than {MAX_CASES:,} cases. Split them into several suites.")
        if self._batch:
            self._frames.append(
                pl.DataFrame(dict(zip(_RAW, zip(*self._batch, strict=True), strict=True)), schema=_RAW)
            )
            self._batch = []


def content_id(inputs: dict[str, Any]) -> str:
    """A lone input's name is left out, so that the id is the same with and without the task."""
    return "case-" + fingerprint(next(iter(inputs.values())) if len(inputs) == 1 else inputs)[:12]


def _numbered_twins(frame: pl.DataFrame) -> pl.DataFrame:
    """Unnamed cases with equal inputs are numbered in the order of their content, not of their rows."""
    if frame["named"].all() or not frame["case_id"].is_duplicated().any():
        return frame
    order = [~pl.col("named"), "case_hash", "category", "metadata", "difficulty", "holdout", "must_pass"]
    number = pl.int_range(1, pl.len() + 1).over("case_id", order_by=order)
    numbered = pl.format("{}-{}", "case_id", number)
    return frame.with_columns(
        case_id=pl.when(pl.col("named") | (number == 1)).then("case_id").otherwise(numbered)
    )
