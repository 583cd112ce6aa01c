"""Loaded cases: a compact frame, from which `Case` objects are built as they are needed."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from backslide.case import Case
from backslide.cases.attachments import Attachments, as_bytes, locate
from backslide.cases.layout import INPUTS, Layout
from backslide.cases.problems import Place
from backslide.cases.source import Source
from backslide.text.json import fingerprint


@dataclass
class Dataset:
    """A suite's cases. `frame` has one row for each, in the order read, and the methods take row positions."""

    layout: Layout
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)
    files: list[Path] = field(default_factory=list)
    #: Each source, the position of its first case, and each case's place in its source.
    sources: list[Source] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    #: The cases that JSON cannot hold, and those that the user made, by position.
    objects: dict[int, Case] = field(default_factory=dict)
    #: The positions of the cases that are held out by a freeze alone, and not by their own `holdout`.
    frozen: list[int] = field(default_factory=list)
    attachments: Attachments = field(default_factory=Attachments)

    def __len__(self) -> int:
        return self.frame.height

    def cases(self, rows: Sequence[int]) -> list[Case]:
        rows = list(rows)
        chosen = self.frame.select(pl.exclude("bug", "case_hash").gather(pl.Series(rows, dtype=pl.UInt32)))
        return [self._case(row, *values) for row, values in zip(rows, chosen.iter_rows(), strict=True)]

    def input_hash(self, row: int) -> str:
        return fingerprint(self.input_identity(row))

    def input_identity(self, row: int) -> dict[str, Any]:
        kept = self.objects.get(row)
        inputs = orjson.loads(self.frame["inputs"][row]) if kept is None else kept.inputs
        return self.identity(inputs, self.source_of(row))

    def source_of(self, row: int) -> Source:
        return self.sources[bisect_right(self.starts, row) - 1]

    def where(self, row: int) -> str:
        """Where a case was read from, as in "cases.csv, row 14"."""
        return self.source_of(row).where(self.places[row])

    def identity(self, inputs: dict[str, Any], source: Source) -> dict[str, Any]:
        """The inputs, with each attachment's content in place of its path."""
        if source.made:
            return self.attachments.by_content(inputs)
        located = {
            name: self.attachments.by_content(locate(inputs[name], source.folder))
            for name in self.layout.attachments
            if name in inputs
        }
        if source.opaque:
            return self.attachments.by_content(inputs | located)
        return inputs | located if located else inputs

    def _case(
        self,
        row: int,
        case_id: str,
        category: str,
        difficulty: str | None,
        inputs: str,
        expect: str,
        metadata: str,
        holdout: bool,
        must_pass: bool,
    ) -> Case:
        kept = self.objects.get(row)
        if kept is None:
            parts = [orjson.loads(inputs), orjson.loads(expect), orjson.loads(metadata)]
        elif self.source_of(row).made:
            same = (kept.id, kept.category) == (case_id, category)
            return kept if same else replace(kept, id=case_id, category=category)
        else:
            parts = [dict(kept.inputs), dict(kept.expect), dict(kept.metadata)]
        for (section, name), kind in self.layout.kinds.items():
            values = parts[section - INPUTS]
            if name not in values or kind.only_text:
                continue
            if kind.attachment:
                paths = locate(values[name], self.source_of(row).folder)
                values[name] = as_bytes(paths) if kind.attachment is bytes else paths
            else:
                values[name] = kind.typed(values[name])
        return Case(case_id, category, parts[0], parts[1], difficulty, parts[2], holdout, must_pass)
