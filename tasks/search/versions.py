"""Drawing samples of versions of the application, each in a folder and a process of its own."""

import math
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Generic, TypeVar

from backslide.calls.recordings import DAY_S, Recordings
from backslide.store.files import Store
from backslide.tasks.run import Run
from backslide.tasks.search.messages import DrawnSample, DrawReply, DrawRequest, ServedModel
from backslide.text.json import to_json
from backslide.text.keys import scrub_text

_START_S = 60  # To load, a version has this long beyond the suite's own timeout.
_STOP_S = 3
_MOST_ALIVE = 3

Version = TypeVar("Version", bound=Hashable)


class DoesNotRun(Exception):
    """A version cannot be sampled."""

    def __init__(self, version: Hashable, reason: str) -> None:
        super().__init__(reason)
        self.version, self.reason = version, reason


class OverBudget(Exception):
    """The search has spent its budget."""


class Versions(Generic[Version]):
    """Draws samples of any version. `place` makes a folder with its files, and the last few processes stay.

    Replies are recorded under `name`, apart from the suite's, which may be older than a silent change of the
    model. Versions that send the same requests share them, and so does a second try after a search was cut short.
    """

    def __init__(
        self,
        name: str,
        today: Run,
        suite_file: str,
        place: Callable[[Version], AbstractContextManager[Path]],
        environment: Mapping[str, str],
        budget: float | None,
    ) -> None:
        self._suite_file, self._place, self._environment, self._budget = (
            suite_file,
            place,
            environment,
            budget,
        )
        self._timeout = _START_S + today.suite.timeout
        # Two versions cannot listen on one port.
        self._most_alive = 1 if any(it.has_fixed_port for it in today.suite.services) else _MOST_ALIVE
        self._store = Store(today.store.own_folder(name) / "replies", create=True)
        self._processes: dict[Version, _Process] = {}  # the least recently used first
        self.models: set[ServedModel] = set()
        self.samples, self._billed_usd, self._unpriced = 0, 0.0, False
        self.forget_replies(older_than_s=DAY_S)

    @property
    def bill(self) -> float | None:
        """US dollars so far, or None if a price is unknown."""
        return None if self._unpriced else self._billed_usd

    def draw(self, version: Version, cases: Sequence[str], samples: range) -> list[DrawnSample]:
        process = self._processes.pop(version) if version in self._processes else self._start(version)
        self._processes[version] = process
        reply = process.ask(DrawRequest(list(cases), list(samples), self._budget, self._billed_usd))
        self._billed_usd += reply.billed_usd
        self._unpriced |= reply.unpriced
        self.samples += len(reply.samples)
        self.models.update(reply.models)
        if reply.over_budget:
            raise OverBudget(reply.over_budget)
        if reply.error:
            raise DoesNotRun(version, reply.error)
        return reply.samples

    def close(self) -> None:
        with ExitStack() as stack:
            while self._processes:
                stack.push(self._processes.popitem()[1].cleanup)

    def forget_replies(self, older_than_s: float = 0) -> None:
        with closing(Recordings(self._store.cache)) as recordings:
            recordings.retire(drawn_before=time.time() - older_than_s)

    def _start(self, version: Version) -> "_Process":
        while len(self._processes) >= self._most_alive:
            self._processes.pop(next(iter(self._processes))).cleanup.close()
        process = _Process(version)
        with ExitStack() as stack:
            folder = stack.enter_context(self._place(version))
            stack.push(process.cleanup)
            process.start(
                [self._suite_file, folder, self._store.root], self._environment, folder.parent / ".log"
            )
            if error := process.receive(self._timeout).error:
                raise DoesNotRun(version, error)
            process.cleanup = stack.pop_all()
        return process


class _Process:
    def __init__(self, version: Hashable) -> None:
        self.version, self.cleanup = version, ExitStack()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def start(self, arguments: list[str | Path], environment: Mapping[str, str], log: Path) -> None:
        self._log = log
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-P", "-m", "backslide.tasks.search.worker", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
            )
        self.cleanup.callback(self._end)
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, request: DrawRequest) -> DrawReply:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` reports that the process died.
            self._process.stdin.write(to_json(asdict(request)) + b"\n")
            self._process.stdin.flush()
        return self.receive()

    def receive(self, timeout: float = math.inf) -> DrawReply:
        line, deadline = None, time.monotonic() + timeout
        while line is None:
            if time.monotonic() > deadline:
                raise DoesNotRun(self.version, f"it did not load within {timeout:g} s")
            # Under the signal handler that Polars installs, Ctrl-C does not end a wait that has no limit.
            with suppress(queue.Empty):
                line = self._lines.get(timeout=0.2)
        if not line:
            said = scrub_text(self._log.read_text(errors="replace")).strip().rpartition("\n")[2][:300]
            raise DoesNotRun(
                self.version, f"its process ended with code {self._process.wait()}. {said}".strip()
            )
        return DrawReply.parse(line)

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line)
        self._lines.put(b"")

    def _end(self) -> None:
        """The application gets a moment to stop what it has started."""
        assert self._process.stdin
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_S)
        finally:
            self._process.kill()
            self._process.wait()
            with suppress(BrokenPipeError):
                self._process.stdin.close()
