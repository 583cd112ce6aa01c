"""Progress while a run is under way, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PHASES = {"first": "Sampling", "second_look": "Second look", "probe": "Probing"}
_LOG_EVERY_S = 10


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    if not sys.stderr.isatty():
        due = 0.0

        def log(phase: str, done: int, total: int) -> None:
            nonlocal due
            due = due or time.monotonic() + _LOG_EVERY_S / 5
            if time.monotonic() > due:
                due = time.monotonic() + _LOG_EVERY_S
                print(f"{_PHASES[phase]}: {done:,} of {total:,}", file=sys.stderr)

        yield log
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda phase, done, total: bar.update(
            task, description=_PHASES[phase], completed=done, total=total
        )
