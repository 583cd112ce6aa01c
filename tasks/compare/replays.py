"""The same replies with a worse outcome are proof against the code only if the code is not random."""

from typing import Any

import polars as pl

from backslide.baseline.snapshot import Snapshot
from backslide.options import Host
from backslide.tasks.run import Run
from backslide.tasks.sample.attempt import Job
from backslide.tasks.sample.sampler import Sampler

MOST_RECHECKS = 20


class Rechecker(Sampler):
    """Runs samples again on their recordings. It sends nothing and stores nothing."""

    def __init__(self, run: Run, host: Host | None) -> None:
        super().__init__(run, host and Host(loop=host.loop))
        self.meter.rehearse(sealed=False)
        self.outcomes: list[str] = []

    def draw(self, wanted: pl.DataFrame) -> None:
        chosen = wanted.join(self.run.dataset.frame.with_row_index("row"), on="case_id")
        rows = chosen["row"].to_list()
        cases = self.run.dataset.cases(rows)
        self._pool.run([Job(*job, "first") for job in zip(rows, cases, chosen["sample"], strict=True)])

    def land(self, row: dict[str, Any]) -> None:
        self.outcomes.append(row["outcome"])


def code_is_random(run: Run, snapshot: Snapshot, host: Host | None) -> bool:
    """Whether a sample that failed on the baseline's own replies passes when it is run once more."""
    if not run.baseline or run.source or not snapshot.evidence.samples["replies"].count():
        return False
    passed = run.baseline.evidence.samples.filter(outcome="pass")
    failed = snapshot.evidence.samples.filter(pl.col("outcome").is_in(["fail", "task_error"]))
    worse = failed.join(passed, on="replies", how="semi").sort("sample", "case_id").head(MOST_RECHECKS)
    if worse.is_empty():
        return False
    with Rechecker(run, host) as again:
        again.draw(worse.select("case_id", "sample"))
    return "pass" in again.outcomes
