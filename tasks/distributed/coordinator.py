"""The coordinator's side of a run on workers: it hands out shards, and alone writes the store and the cache.

A shard asks for its samples when it starts. One that is started again, after its worker was lost, so gets
only those still missing, with every reply that had been recorded. A sample is stored when it first arrives.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

import orjson

from backslide.calls.recordings import Recording, Recordings
from backslide.errors import InputError
from backslide.options import Host
from backslide.pool.base import TICK_S
from backslide.provenance.files import file_hash
from backslide.store.journal import read_lines
from backslide.tasks.distributed.worker import SAME_CHECKOUT, Brief, Message, Order, Spend, whole_identity
from backslide.tasks.run import Run
from backslide.tasks.sample.attempt import Job
from backslide.tasks.sample.sampler import Sampler
from backslide.text.json import to_json
from backslide.text.phrases import listed

_MOST_SAMPLES = 2000  # in a shard
_ROUNDS = 8  # A shard is to fill its worker's concurrency this often, as the last round runs half empty.
_SHARDS_EACH = 3
_LOST = "A worker was lost, and its samples were drawn again. Its calls in flight are missing from the bill."


class Workers(Protocol):
    """See flows/runtime/dask.py."""

    count: int

    def start(self, shard: int, brief: Brief) -> None: ...
    def ended(self) -> dict[int, BaseException | None]: ...
    def take(self) -> Iterable[tuple[int, str, list[Message]]]: ...
    def answer(self, sender: str, order: Order) -> None: ...
    def cancel(self) -> None: ...


class WorkersLost(Exception):
    """The run cannot go on, and can be resumed."""


@dataclass
class Turn:
    """One worker's go at a shard."""

    granted: Spend
    has_all: bool  # that is left of the budget
    spent: Spend = field(default_factory=Spend)
    ended: bool = False
    unstored: dict[str, Recording] = field(default_factory=dict)  # paid for, and in no result yet


@dataclass
class Shard:
    left: dict[tuple[str, int], Job]
    turn: Turn | None = None
    done: threading.Event = field(default_factory=threading.Event)


class CaseRecordings(Recordings):
    def of_cases(self, input_hashes: Iterable[str]) -> list[Recording]:
        self._run("create index if not exists by_case on recordings (input_hash)", write=True)
        query = "select distinct key from recordings where input_hash in (select value from json_each(?))"
        keys = self._run(query, (to_json(list(input_hashes)).decode(),)) or ()
        return [recording for (key,) in keys for recording in self.find(key)]

    def versions(self) -> list[tuple[str, str, str]]:
        return self._run("select base, model, version from versions") or []


class Dispatcher(Sampler):
    """A Sampler whose pool is the workers. Each shard under way has an equal part of every limit."""

    def __init__(self, run: Run, host: Host | None, workers: Workers) -> None:
        super().__init__(run, host)
        self._workers, self._lanes = workers, min(workers.count, run.concurrency)
        self._brief, self._identity = Brief.of(run), whole_identity(run)
        self._recordings = self.meter.recordings = CaseRecordings(run.store.cache, self.meter.note)
        self._shards: dict[int, Shard] = {}
        self._numbers = count()
        self._waiting: deque[int] = deque()
        self._running: set[int] = set()
        self._turns: dict[str, Turn] = {}
        self._abandoned: list[bytes] = []
        self._unknown = Spend()  # what lost workers' calls in flight may have cost
        self._written: set[str] = set()
        self._began = time.time()
        self._closed = threading.Event()
        self._error: BaseException | None = None
        self._listener = threading.Thread(target=self._listen, name="backslide-dispatch", daemon=True)

    @property
    def billed_usd(self) -> float:
        return sum(turn.spent.usd for turn in list(self._turns.values()))

    def flush(self) -> None:
        super().flush()
        if lines := [self._abandoned.pop() for _ in range(len(self._abandoned))]:
            self.run.store.write(self.run.run_id, "abandoned", read_lines(b"".join(lines)))

    def _open_pool(self) -> Any:
        self._listener.start()
        return _Pool(self._draw_on_workers, self._close)

    def _draw_on_workers(self, jobs: Sequence[Job]) -> None:
        """Neighbouring cases, which tend to be alike in cost, go to different shards."""
        by_case: dict[str, list[Job]] = {}
        for job in jobs:
            by_case.setdefault(job.case.id, []).append(job)
        # A case's samples stay together unless there are too few cases, as in a second look.
        pieces = list(by_case.values()) if len(by_case) >= self._lanes else [[job] for job in jobs]
        each = min(max(1, len(jobs) // (_ROUNDS * self.run.concurrency)), _SHARDS_EACH)
        number = min(len(pieces), max(self._lanes * each, -(-len(jobs) // _MOST_SAMPLES)))
        shards = [
            Shard({(job.case.id, job.sample): job for piece in pieces[first::number] for job in piece})
            for first in range(number)
        ]
        for shard in shards:
            self._shards[key := next(self._numbers)] = shard
            self._waiting.append(key)
        for shard in shards:
            while not shard.done.wait(TICK_S) and not self._closed.is_set():
                pass
        if self._error:
            raise self._error

    def _close(self) -> None:
        self._closed.set()
        self._listener.join()
        if self._running:
            with suppress(Exception):  # The scheduler may be what failed.
                self._workers.cancel()
                if not isinstance(self._error, InputError):  # Nothing more is taken from other code.
                    self._read_messages()
        for key in self._running:
            self._end_turn(self._shards[key], lost=False)

    def _listen(self) -> None:
        try:
            while not self._closed.wait(TICK_S):
                if self._running:
                    ended = self._workers.ended()  # First, so that their last messages are then read.
                    self._read_messages()
                    for key, error in ended.items():
                        self._settle(key, error)
                self._start_shards()
                self._tick()
        except BaseException as error:
            self._error = error
            self._closed.set()

    def _start_shards(self) -> None:
        while self._waiting and (self.stopped or len(self._running) < self._lanes):
            key = self._waiting.popleft()
            if self.stopped:
                self._shards[key].done.set()
            else:
                self._running.add(key)
                self._workers.start(key, self._brief)

    def _settle(self, key: int, error: BaseException | None) -> None:
        shard = self._shards[key]
        self._running.remove(key)
        if not (error or (shard.turn and shard.turn.ended)):
            error = OSError("A worker could not run its shard, and its log says why")
        self._end_turn(shard, lost=isinstance(error, WorkersLost))
        if isinstance(error, WorkersLost) and shard.left:
            self.meter.stop(f"{error} Add --resume to finish the run.")
        elif error and shard.left:
            raise error
        if shard.left and not self.stopped:
            self._waiting.append(key)
        else:
            shard.done.set()

    def _read_messages(self) -> None:
        for key, sender, messages in self._workers.take():
            shard = self._shards[key]
            for kind, *content in messages:
                if kind == "hello":
                    self._check_checkout(*content)
                    self._workers.answer(sender, self._order(key, sender))
                elif kind == "failed":
                    raise content[0]
                else:
                    self._note(shard, self._turns[sender], kind, content)

    def _note(self, shard: Shard, turn: Turn, kind: str, content: list[Any]) -> None:
        if kind in ("result", "cut_off"):
            row = orjson.loads(content[0])
            self._check_files(row.get("files") or ())
            for call in row.get("calls") or ():
                turn.unstored.pop(call.get("recording"), None)
            wanted = kind == "result" and (row["case_id"], row["sample"]) in shard.left
            if wanted:
                del shard.left[row["case_id"], row["sample"]]
                self._journal.append(content[0])
                self._done += 1
            else:
                self._abandoned.append(content[0])
        elif kind == "files":
            self._check_files(*content)
        elif kind == "recording":
            self._recordings.add(recording := content[0])
            if recording.base:
                turn.unstored[recording.id] = recording._replace(content=b"")
        elif kind == "used":
            self._recordings.used(*content)
        elif kind == "version":
            self.meter.saw_version(*content)
        elif kind == "spend":
            turn.spent = content[0]
        elif kind == "end":
            turn.ended, (stopped, ran_out, notes) = True, content
            for note in notes:
                self.meter.note(note)
            if ran_out and not turn.has_all:
                self._lanes = 1  # Each shard in turn may now spend all that the others have left.
            elif stopped:
                self.meter.stop(stopped)

    def _order(self, key: int, sender: str) -> Order:
        shard, options = self._shards[key], self.run.options.spending
        wanted = key in self._running and not (self.stopped or self._closed.is_set())
        jobs = list(shard.left.values()) if wanted else []
        self._end_turn(shard, lost=bool(jobs))
        seated = [turn for other in self._running if (turn := self._shards[other].turn)]
        taken = self._taken(seated)
        seats = max(1, min(self._lanes, len(self._running) + len(self._waiting)) - len(seated))
        usd, calls = options.budget or 0.0, options.max_calls or 0
        granted = Spend(max(0.0, usd - taken.usd) / seats, max(0, calls - taken.calls) // seats)
        shard.turn = self._turns[sender] = Turn(granted, has_all=seats == 1 and not seated)
        rows = {job.row: job.case.id for job in jobs}
        recordings = self._recordings.of_cases(map(self.run.dataset.input_hash, rows))
        return Order(
            [(job.case.id, *job[2:]) for job in jobs],
            [item for item in recordings if not options.fresh or item.run_id == self.run.run_id],
            self._recordings.versions(),
            dict(self.meter.versions),
            {case_id: self.baseline_output(case_id) for case_id in rows.values()},
            1 / max(self._lanes, len(self._running)),
            options.budget,
            options.max_calls,
            replace(taken, usd=usd - granted.usd, calls=calls - granted.calls),
        )

    def _taken(self, seated: list[Turn]) -> Spend:
        """What is spent, or promised to the shards under way."""
        spends = [turn.spent for turn in self._turns.values()]
        promised = [
            Spend(max(0.0, turn.granted.usd - turn.spent.usd), max(0, turn.granted.calls - turn.spent.calls))
            for turn in seated
        ]
        everything = [Spend(self.run.spent_usd), self._unknown, *spends, *promised]
        return Spend(
            sum(spend.usd for spend in everything),
            sum(spend.calls for spend in everything),
            tuple(dict(price for spend in spends for price in spend.prices).items()),
            max(spend.dearest for spend in everything),
        )

    def _end_turn(self, shard: Shard, *, lost: bool) -> None:
        """Replies that were paid for and are in no result will be replayed, so they are billed here."""
        turn, shard.turn = shard.turn, None
        if turn is None:
            return
        if lost:
            self.meter.note(_LOST)
            flying = max(1, self.run.concurrency // self._lanes)
            usd = min(flying * turn.spent.dearest, max(0.0, turn.granted.usd - turn.spent.usd))
            self._unknown = Spend(self._unknown.usd + usd, self._unknown.calls + flying)
        calls = [
            {"role": "task", "model": item.model, "served_model": item.version, "input_hash": item.input_hash}
            | {
                "recording": item.id,
                "cost_usd": item.cost_usd,
                "billed_usd": item.cost_usd,
                "replayed": False,
            }
            for item in turn.unstored.values()
        ]
        if calls:
            self._abandoned.append(
                to_json({"run_id": self.run.run_id, "holdout": False, "calls": calls}) + b"\n"
            )

    def _check_checkout(self, identity: dict[str, Any], files: list[dict[str, Any]]) -> None:
        self._check_files(files)
        _refuse([words for words, value in self._identity.items() if identity.get(words) != value])

    def _check_files(self, files: Sequence[dict[str, Any]]) -> None:
        """Hidden files, such as those with keys, may differ, and so may those that the task writes."""
        self._written.update(file["path"] for file in files if file["hash"] is None)
        differing = []
        for file in files:
            path = self.suite.home / file["path"]
            if file["path"] in self._written or path.name.startswith(".") or not path.is_file():
                continue
            if file_hash(path) != file["hash"] and path.stat().st_mtime < self._began:
                differing.append(file["path"])
        _refuse(differing)


@dataclass
class _Pool:
    run: Any
    close: Any


def _refuse(differing: list[str]) -> None:
    if differing:
        raise InputError(f"A worker's suite differs from this one in: {listed(differing)}. {SAME_CHECKOUT}")
