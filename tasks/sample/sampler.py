"""Drawing a run's samples: each shard feeds one pool, and each result goes to the journal."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import orjson
import polars as pl

from backslide.baseline.snapshot import SIGNALS, evidence_of
from backslide.calls.meter import Meter
from backslide.gate.evidence import Evidence
from backslide.options import Host
from backslide.pool.base import Pool
from backslide.store.files import new_id
from backslide.store.journal import Journal, read_lines
from backslide.store.views import quote
from backslide.tasks.run import Run
from backslide.tasks.sample.attempt import Attempt, Job
from backslide.tasks.sample.grading import is_async
from backslide.text.json import to_json
from backslide.text.keys import scrub

HELD = "held"  # Starts the name of a part whose samples were cut off by the run's stop.
_UNSCORED = ("provider_error", "grader_error")
_KEYS = ("case_id", "category", "phase", "outcome")


class Sampler:
    """One for each run and process. `share` is this process's part of the concurrency, limits and budget."""

    def __init__(self, run: Run, host: Host | None = None, share: float = 1.0) -> None:
        self.run, self.suite, self.task, self.grading = run, run.suite, run.task, run.grading
        self.holdout = run.dataset.frame["holdout"].to_list()
        self.meter = Meter(
            run.store.cache,
            run.suite.models,
            fresh=run.options.spending.fresh,
            offline=run.options.spending.offline,
            budget_usd=run.options.spending.budget,
            max_calls=run.options.spending.max_calls,
            share=share,
            run_id=run.run_id,
            spent_usd=run.spent_usd,
        )
        self.host, self._share = host or Host(), share
        self._journal = Journal(run.store, run.run_id)
        self._head = to_json({"run_id": run.run_id})[:-1] + b","
        self._held: list[bytes] = []
        self._phase, self._done = "first", 0
        self._total = run.source.evidence.samples.height if run.source else len(run.rows) * run.samples
        self._outputs: dict[str, str] | None = None
        self._outputs_lock = threading.Lock()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.meter)
            self.run.files.opened.start()
            stack.callback(self.run.files.opened.stop)
            stack.callback(self.flush)
            self._pool = self._open_pool()
            stack.callback(self._pool.close)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    def stopped(self) -> str | None:
        """Why the run must end early, if it must."""
        return self.meter.stopped

    @property
    def notes(self) -> list[str]:
        return self.meter.notes

    @property
    def billed_usd(self) -> float:
        return self.meter.billed_usd

    def count_spent(self, usd: float) -> None:
        """Count against the budget what was paid elsewhere on this run's behalf."""
        self.run.spent_usd += usd
        self.meter.budget.count_spent(usd)

    def draw_shard(self, rows: Sequence[int]) -> None:
        """The first samples of some cases, less those that the store already has."""
        cases = list(zip(rows, self.run.dataset.cases(rows), strict=True))
        ids = [case.id for _, case in cases]
        if self.run.source:
            stored = self._stored_outputs(ids)
            jobs = [
                Job(row, case, old["sample"], "first", old) for row, case in cases for old in stored[case.id]
            ]
        else:
            jobs = [
                Job(row, case, sample, "first") for row, case in cases for sample in range(self.run.samples)
            ]
        self._draw(jobs, ids)

    def look_again(self, wanted: Mapping[str, range]) -> Evidence:
        """The gate's second look."""
        chosen = self.run.dataset.frame.with_row_index("row").filter(pl.col("case_id").is_in(list(wanted)))
        rows = chosen["row"].to_list()
        jobs = [
            Job(row, case, sample, "second_look")
            for row, case in zip(rows, self.run.dataset.cases(rows), strict=True)
            for sample in wanted[case.id]
        ]
        if self._phase == "first":
            self._phase, self._done, self._total = "second_look", 0, 0
        self._total += len(jobs)
        self._draw(jobs, list(wanted))
        self.flush()
        return only(evidence_of(self.run.views, self.run.run_id, "second_look"), wanted)

    def flush(self) -> None:
        """Make every finished sample visible to queries."""
        self._journal.land()
        if held := b"".join(self._held):
            self._held.clear()
            self.run.store.write(self.run.run_id, "results", read_lines(held), f"{HELD}{new_id()}")

    def land(self, row: dict[str, Any]) -> None:
        if self.run.files.opened.pending:
            row["files"] = self.run.files.newly_used()
        line = to_json(row)
        if (clean := scrub(line)) != line:
            scrubbed = orjson.loads(clean) | {name: row[name] for name in _KEYS}
            if scrubbed["output"] != row["output"]:
                scrubbed["output_type"] = "object"
            line = to_json(scrubbed)
        line = b"%s%s\n" % (self._head, line[1:])
        if row["outcome"] in _UNSCORED and self.meter.stopped:
            self._held.append(line)
        else:
            self._journal.append(line)
            self._done += 1

    def baseline_output(self, case_id: str) -> str | None:
        with self._outputs_lock:
            if self._outputs is None and self.run.baseline:
                stored = self.run.views.frame(
                    "select run_id, case_id, arg_min(output, sample) as output from raw.results "
                    f"where run_id <> {quote(self.run.run_id)} and phase = 'first' group by run_id, case_id"
                )
                same = self.run.baseline.cases.join(
                    self.run.dataset.frame, on=["case_id", "case_hash"], how="semi"
                )
                self._outputs = dict(
                    stored.join(same, on=["run_id", "case_id"]).select("case_id", "output").rows()
                )
        return (self._outputs or {}).get(case_id)

    def _draw(self, jobs: list[Job], case_ids: list[str]) -> None:
        if self.run.continued:
            query = f"select case_id, sample from raw.results where run_id = {quote(self.run.run_id)}"
            landed = set(self.run.views.frame(f"{query} and {_among(case_ids)}").rows())
            left = [job for job in jobs if (job.case.id, job.sample) not in landed]
            self._done += len(jobs) - len(left)
            jobs = left
        self._pool.run(jobs)

    def _stored_outputs(self, case_ids: list[str]) -> dict[str, list[dict[str, Any]]]:
        assert self.run.source
        stored = self.run.views.frame(
            "select run_id, case_id, sample, outcome, error, output, output_type, latency_ms, replies, calls, "
            f"grades, {', '.join(SIGNALS)} "
            f"from raw.results where phase = 'first' and {_among(case_ids)}"
        ).join(self.run.source.cases, on=["run_id", "case_id"], how="semi")
        by_case: dict[str, list[dict[str, Any]]] = {case_id: [] for case_id in case_ids}
        for result in stored.iter_rows(named=True):
            by_case[result["case_id"]].append(result)
        return by_case

    def _open_pool(self) -> Pool:
        size = max(1, int(self.run.concurrency * self._share))
        functions = [
            self.task,
            self.suite.sandbox,
            *(bound.grader.function for bound in self.grading.graders),
        ]
        if any(map(is_async, functions)):
            from backslide.pool.loop import LoopPool

            return LoopPool(size, self._begin, self._tick, self.host.loop)
        from backslide.pool.threads import ThreadPool

        return ThreadPool(size, self._begin, self._tick)

    def _begin(self, job: Job) -> Attempt | None:
        return None if self.meter.stopped else Attempt(self, job)

    def _tick(self) -> None:
        if self.host.cancelled:
            raise InterruptedError("The run was cancelled.")
        self._journal.land_if_due()
        if self.host.progress:
            self.host.progress(self._phase, self._done, self._total)


def sample_shard(rows: Sequence[int], sampler: Sampler) -> None:
    """Run the task and its graders on each sample of a shard's cases."""
    sampler.draw_shard(rows)


def only(evidence: Evidence, wanted: Mapping[str, range]) -> Evidence:
    keys = [(case_id, sample) for case_id, samples in wanted.items() for sample in samples]
    frame = pl.DataFrame(keys, schema={"case_id": pl.String, "sample": pl.Int64}, orient="row")
    samples, grades = (
        side.join(frame, on=["case_id", "sample"], how="semi") for side in (evidence.samples, evidence.grades)
    )
    return Evidence(samples, grades)


def _among(case_ids: Iterable[str]) -> str:
    return (
        f"case_id in (select unnest(from_json({quote(to_json(list(case_ids)).decode())}, '[\"varchar\"]')))"
    )
