"""Drawing samples at commits, each in a worktree and a process of its own."""

import math
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from pathlib import Path

from backslide.calls.recordings import DAY_S, Recordings
from backslide.provenance.git import GitError
from backslide.store.files import Store
from backslide.tasks.bisect.messages import CommitSample, DrawReply, DrawRequest, ServedModel
from backslide.tasks.bisect.question import BisectOptions, BisectQuestion
from backslide.text.json import to_json
from backslide.text.keys import scrub_text

_START_S = 60  # To load, a commit has this long beyond the suite's own timeout.
_STOP_S = 3


class DoesNotRun(Exception):
    """A commit cannot be sampled."""

    def __init__(self, commit: str, reason: str) -> None:
        super().__init__(f"{commit[:8]}: {reason}")
        self.commit, self.reason = commit, reason


class OverBudget(Exception):
    """The bisect has spent its budget."""


class Commits:
    """Draws samples at any commit. Its process starts with the first draw, and lives until `keep` ends it.

    Replies are recorded apart from the suite's, which may be older than a silent change of the model.
    Commits that send the same requests share them, and so does a second try after a bisect was cut short.
    """

    def __init__(
        self, question: BisectQuestion, options: BisectOptions, environment: Mapping[str, str]
    ) -> None:
        self._question, self._options, self._environment = question, options, environment
        self._store = Store(question.today.store.root / "bisect", create=True)
        self._workers: dict[str, _CommitProcess] = {}
        self.models: set[ServedModel] = set()
        self.samples, self.billed_usd, self.unpriced = 0, 0.0, False
        self.forget_replies(older_than_s=DAY_S)

    def draw(self, commit: str, cases: Sequence[str], samples: range) -> list[CommitSample]:
        if commit not in self._workers:
            self._start(commit)
        reply = self._workers[commit].ask(
            DrawRequest(list(cases), list(samples), self._options.budget, self.billed_usd)
        )
        self.billed_usd += reply.billed_usd
        self.unpriced |= reply.unpriced
        self.samples += len(reply.samples)
        self.models.update(reply.models)
        if reply.over_budget:
            raise OverBudget(reply.over_budget)
        if reply.error:
            raise DoesNotRun(commit, reply.error)
        return reply.samples

    def keep(self, *commits: str) -> None:
        """End the processes of all other commits, and remove their worktrees."""
        with ExitStack() as stack:
            for commit in set(self._workers).difference(commits):
                stack.push(self._workers.pop(commit).cleanup)

    def close(self) -> None:
        self.keep()

    def forget_replies(self, older_than_s: float = 0) -> None:
        with closing(Recordings(self._store.cache)) as recordings:
            recordings.retire(drawn_before=time.time() - older_than_s)

    def _start(self, commit: str) -> None:
        repository, today = self._question.repository, self._question.today
        worker = self._workers[commit] = _CommitProcess(commit)
        scratch = tempfile.TemporaryDirectory(prefix="backslide-bisect-", ignore_cleanup_errors=True)
        folder = Path(worker.cleanup.enter_context(scratch)).resolve()
        worktree = folder / "tree" / repository.root.name
        try:
            worker.cleanup.enter_context(repository.worktree(commit, worktree))
        except GitError as error:
            raise DoesNotRun(commit, str(error)) from error
        repository.copy_untracked(worktree, skip=today.store.root)
        worker.start([self._options.suite, worktree, self._store.root], self._environment, folder / "log")
        if error_text := worker.receive(_START_S + today.suite.timeout).error:
            raise DoesNotRun(commit, error_text)


class _CommitProcess:
    def __init__(self, commit: str) -> None:
        self.commit, self.cleanup = commit, ExitStack()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def start(self, arguments: list[str | Path], environment: Mapping[str, str], log: Path) -> None:
        self._log = log
        with log.open("wb") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-P", "-m", "backslide.tasks.bisect.worker", *arguments],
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
                raise DoesNotRun(self.commit, f"it did not load within {timeout:g} s")
            # Under the signal handler that Polars installs, Ctrl-C does not end a wait that has no limit.
            with suppress(queue.Empty):
                line = self._lines.get(timeout=0.2)
        if not line:
            said = scrub_text(self._log.read_text(errors="replace")).strip().rpartition("\n")[2][:300]
            raise DoesNotRun(
                self.commit, f"its process ended with code {self._process.wait()}. {said}".strip()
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
