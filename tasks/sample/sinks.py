"""Where a sampler's results go."""

from typing import Protocol

from backslide.store.files import new_id
from backslide.store.journal import Journal, read_lines
from backslide.tasks.run import Run
from backslide.tasks.sample.result import Result

HELD = "held"  # Starts the name of a part whose samples were cut off by the run's stop.


class Sink(Protocol):
    def add(self, result: Result, *, cut_off: bool) -> None:
        """Take a result, on any thread. It is `cut_off` if the run's stop left it unscored."""

    def tick(self) -> None:
        """Do periodic work. It is called about twenty times a second."""

    def flush(self) -> None:
        """Pass on every result that is still held."""


class StoreSink:
    """Writes results to the run's journal. Those that were cut off are kept apart, to be drawn again on resuming."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.journal = Journal(run.store, run.run_id)
        self._held: list[bytes] = []
        self.abandoned: list[bytes] = []  # lines that count only towards the bill

    def add(self, result: Result, *, cut_off: bool) -> None:
        line = result.to_line(self._run.files)
        self._held.append(line) if cut_off else self.journal.append(line)

    def tick(self) -> None:
        self.journal.publish_if_due()

    def flush(self) -> None:
        self.journal.publish()
        self._write(self._held, "results", f"{HELD}{new_id()}")
        self._write(self.abandoned, "abandoned", new_id())

    def _write(self, lines: list[bytes], table: str, part: str) -> None:
        if taken := [lines.pop() for _ in range(len(lines))]:  # Other threads may still be adding.
            self._run.store.write(self._run.run_id, table, read_lines(b"".join(taken)), part)


class MemorySink:
    """Keeps results in a list, and stores nothing."""

    def __init__(self) -> None:
        self._results: list[Result] = []

    def add(self, result: Result, *, cut_off: bool) -> None:
        self._results.append(result)

    def take(self) -> list[Result]:
        """Give the results since the last call."""
        results, self._results = self._results, []
        return results

    def tick(self) -> None:
        pass

    def flush(self) -> None:
        pass
