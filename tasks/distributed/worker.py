"""A worker's side of a run: it draws one shard's samples and posts each result back.

A worker holds nothing of the run that its coordinator lacks, so it needs neither the store nor a shared disk.
"""

import os
import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from backslide import __version__
from backslide.calls.budget import Budget
from backslide.calls.meter import Meter
from backslide.calls.recordings import Recording, Recordings
from backslide.errors import InputError
from backslide.options import UNGATED, Execution, Mode, Options
from backslide.provenance.files import file_hash
from backslide.provenance.git import project_root
from backslide.store.files import Store
from backslide.suite_file import load_suite
from backslide.tasks.continuation import identity
from backslide.tasks.run import Run
from backslide.tasks.sample.attempt import Job
from backslide.tasks.sample.sampler import Sampler
from backslide.tasks.stage import prepare
from backslide.text.keys import scrub_text

Message = tuple[Any, ...]  # its kind, then its content
SAME_CHECKOUT = "Start each worker in a checkout of the same commit, with the same version of Backslide."
_SETTINGS = ("timeout", "models", "judge_model", "judge_failures", "task_version")
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Brief:
    """What a worker needs in order to make the coordinator's run from its own checkout."""

    run_id: str
    suite: str
    paths: tuple[str, ...]  # where the suite's file may be
    file_hash: str | None
    settings: dict[str, Any]
    options: Options

    @classmethod
    def of(cls, run: Run) -> "Brief":
        suite, given = run.suite, run.options
        assert suite.file
        paths = (os.path.relpath(suite.file), os.path.relpath(suite.file, project_root(suite.home)))
        execution = Execution(concurrency=run.concurrency)
        options = replace(given, mode=Mode.NEW, samples=run.samples, execution=execution, gating=UNGATED)
        settings = {name: getattr(suite, name) for name in _SETTINGS}
        return cls(
            run.run_id, suite.name, (*paths, str(suite.file)), file_hash(suite.file), settings, options
        )


@dataclass(frozen=True, slots=True)
class Spend:
    """Money and calls, with what is known of each model's price."""

    usd: float = 0.0
    calls: int = 0
    prices: tuple[tuple[str, tuple[float, int] | None], ...] = ()
    dearest: float = 0.0


@dataclass(frozen=True, slots=True)
class Order:
    """The samples of a shard that are still wanted, and the recordings of their cases."""

    jobs: list[tuple[str, int, str, dict[str, Any] | None]]  # case id, then the rest of a Job
    recordings: list[Recording]
    last_versions: list[tuple[str, str, str]]
    versions: dict[tuple[str, str], str | None]
    baseline_outputs: dict[str, str | None]
    share: float
    budget_usd: float | None
    max_calls: int | None
    others: Spend  # all of the budget that is not this shard's to spend


class Allowance(Budget):
    """A shard's part of the budget."""

    def __init__(self, order: Order) -> None:
        super().__init__(order.budget_usd, order.max_calls, 1.0, order.others.usd)
        self._counted = self._others_calls = order.others.calls
        self._costs, self._dearest = dict(order.others.prices), order.others.dearest
        self.ran_out = False

    def spend(self) -> Spend:
        with self._lock:
            return Spend(
                self.billed, self._counted - self._others_calls, tuple(self._costs.items()), self._dearest
            )

    def _stop(self, reason: str) -> Any:
        self.ran_out = self.ran_out or not self.exhausted
        return super()._stop(reason)


class Outbox:
    """Messages leave in order, from a thread of their own, as a sample's thread may be cut off at any point."""

    def __init__(self, post: Callable[[list[Message]], None], budget: Allowance) -> None:
        self._post, self._budget = post, budget
        self._waiting: deque[Message] = deque()
        self._sender = ThreadPoolExecutor(1)

    def add(self, *message: Any) -> None:
        self._waiting.append(message)

    def send(self) -> None:
        """Returns once the scheduler holds all that was added."""
        self._sender.submit(self._send).result()

    def close(self) -> None:
        self._sender.shutdown()

    def _send(self) -> None:
        if messages := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            self._post([*messages, ("spend", self._budget.spend())])

    # To a Sampler, the outbox is its journal.
    def append(self, line: bytes) -> None:
        self.add("result", line)

    land = land_if_due = send


class PostedRecordings(Recordings):
    """A shard's recordings, on the worker's own disk. A new one is posted before the task sees the reply."""

    def __init__(self, folder: Path, order: Order, outbox: Outbox) -> None:
        super().__init__(folder)
        self._outbox = outbox
        for recording in order.recordings:
            super().add(recording)
        for version in order.last_versions:
            super().set_version(*version)

    def add(self, recording: Recording) -> bool:
        super().add(recording)
        self._outbox.add("recording", recording)
        self._outbox.send()
        return True

    def used(self, recording: Recording) -> None:
        self._outbox.add("used", recording._replace(content=b""))

    def set_version(self, base: str, model: str, version: str) -> None:
        self._outbox.add("version", base, model, version)


class ShardSampler(Sampler):
    def __init__(
        self, checkout: "Checkout", order: Order, outbox: Outbox, wanted: Callable[[], bool], folder: Path
    ) -> None:
        super().__init__(checkout.run, share=order.share)
        self._checkout, self._order, self._outbox, self._wanted = checkout, order, outbox, wanted
        self._files_told = 0
        self._journal = outbox  # type: ignore[assignment]
        self.meter.recordings = PostedRecordings(folder, order, outbox)
        self.meter.versions |= order.versions

    def draw(self) -> None:
        jobs, rows = self._order.jobs, self._checkout.rows
        ids = list(dict.fromkeys(job[0] for job in jobs))
        cases = dict(zip(ids, self.run.dataset.cases([rows[case_id] for case_id in ids]), strict=True))
        self._pool.run([Job(rows[job[0]], cases[job[0]], *job[1:]) for job in jobs])

    def land(self, row: dict[str, Any]) -> None:
        """No result leaves ahead of the files that it may rest on. One that was paid for leaves at once."""
        files = self._checkout.files
        with self._checkout.landing:
            if self._files_told < len(files):
                self._outbox.add("files", files[self._files_told :])
            super().land(row)
            files += row.get("files") or ()
            self._files_told = len(files)
        if not all(call.replayed for call in row.get("calls") or ()):
            self._outbox.send()

    def baseline_output(self, case_id: str) -> str | None:
        return self._order.baseline_outputs.get(case_id)

    def flush(self) -> None:
        while self._held:
            self._outbox.add("cut_off", self._held.pop())
        self._outbox.send()

    def _tick(self) -> None:
        if not self._wanted():
            raise InterruptedError("The run has ended without this worker.")
        super()._tick()


class Checkout:
    """The run as this worker has it. It lasts from shard to shard, and so does the pace of its requests."""

    def __init__(self, brief: Brief, scratch: str) -> None:
        path = next((path for path in brief.paths if file_hash(Path(path)) == brief.file_hash), None)
        if path is None:
            raise InputError(
                f"A worker in {Path.cwd()} has no {brief.paths[0]} like this one. {SAME_CHECKOUT}"
            )
        suite = load_suite(f"{path}:{brief.suite}")
        vars(suite).update(brief.settings)
        self.scratch = tempfile.TemporaryDirectory(dir=scratch)
        self.run = prepare(suite, brief.options, Store(self.scratch.name, create=True), brief.run_id)
        self.rows = {case_id: row for row, case_id in enumerate(self.run.dataset.frame["case_id"])}
        self.identity, self.files = whole_identity(self.run), self.run.files.at_start(suite.opened)
        self.landing = threading.Lock()
        self.pacers: dict[float, Meter] = {}

    def draw(self, order: Order, post: Callable[[list[Message]], None], wanted: Callable[[], bool]) -> None:
        budget = Allowance(order)
        outbox = Outbox(post, budget)
        pacer = Meter(self.run.store.cache, self.run.suite.models, share=order.share)
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch.name) as folder:
                sampler = ShardSampler(self, order, outbox, wanted, Path(folder))
                sampler.meter.budget = budget
                sampler.meter.pace = self.pacers.setdefault(order.share, pacer).pace  # type: ignore[method-assign]
                with sampler:
                    sampler.draw()
            stopped, notes = sampler.stopped, list(map(scrub_text, sampler.notes))
            ran_out = budget.ran_out and stopped == budget.exhausted
            outbox.add("end", stopped and scrub_text(stopped), ran_out, notes)
            outbox.send()
        finally:
            outbox.close()


def checkout_for(brief: bytes, scratch: str) -> Checkout:
    with _loading:
        return _checkout(brief, scratch)


@lru_cache(maxsize=2)
def _checkout(brief: bytes, scratch: str) -> Checkout:
    return Checkout(pickle.loads(brief)[0], scratch)


def whole_identity(run: Run) -> dict[str, Any]:
    """What a coordinator and its workers must agree on, each under the words that name it."""
    found = identity(replace(run, rows=pl.int_range(len(run.dataset), eager=True)))
    names = {"the cases": "cases_hash", "the graders": "graders_hash", "the task": "task_hash"}
    return {"Backslide's version": __version__} | {words: found[name] for words, name in names.items()}
