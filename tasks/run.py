"""A run under way: what its steps share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from backslide.baseline.snapshot import Snapshot
from backslide.cases.dataset import Dataset
from backslide.gate.settings import Gate
from backslide.options import Options
from backslide.provenance.files import UsedFiles
from backslide.provenance.functions import source_fingerprint
from backslide.store.files import Store
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.grading import Grading
from backslide.text.json import fingerprint

SHARD_SAMPLES = 6000
SHARD_BYTES = 1_000_000  # of the stored prompts that a regrade reads


@dataclass
class Run:
    run_id: str
    suite: Suite
    options: Options
    store: Store
    dataset: Dataset
    rows: pl.Series  # The positions of the selected cases in the dataset.
    task: Callable[..., Any]
    grading: Grading
    gate: Gate
    files: UsedFiles
    baseline: Snapshot | None = None
    source: Snapshot | None = None  # The outputs to grade, in place of the task's.
    #: Whether the store already holds samples of this run, and what they cost.
    continued: bool = False
    spent_usd: float = 0.0
    served_before: dict[str, set[str]] = field(default_factory=dict)  # The versions that gave them.
    not_regraded: str = ""  # Why the baseline's outputs could not be graded by today's judges.
    notes: list[str] = field(default_factory=list)

    @property
    def samples(self) -> int:
        return self.options.samples or self.suite.samples

    @property
    def concurrency(self) -> int:
        return self.options.execution.concurrency or self.suite.concurrency

    @cached_property
    def variant_id(self) -> str | None:
        """Stands for the variant's name and for what it is: its arguments, or its function."""
        name = self.options.variant
        return name and fingerprint(
            [name, getattr(self.task, "keywords", None), source_fingerprint(self.task)]
        )

    @cached_property
    def views(self) -> Views:
        """Over this run and those that its baseline and outputs come from."""
        others = [side.cases["run_id"].unique() for side in (self.baseline, self.source) if side]
        return Views(self.store, [self.run_id, *(run_id for ids in others for run_id in ids)])

    def shards(self, at_least: int = 1) -> list[list[int]]:
        """The selected cases' positions, in pieces small enough to hold in memory."""
        rows = self.rows.to_list()
        most = SHARD_SAMPLES
        if self.source:
            mean = self.views.column(
                "select avg(list_sum([strlen(text) for text in texts])) from raw.results"
            )[0]
            most = min(most, int(SHARD_BYTES / (mean or 1)))
        size = max(1, min(most // self.samples, -(-len(rows) // at_least)))
        return [rows[start : start + size] for start in range(0, len(rows), size)]
