"""The pools for one sample at a time. They run it on the main thread, where the application was imported.

SQLite connections, `signal.signal` and other things that are bound to that thread then work as in a script.
"""

import asyncio
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from backslide.pool import processes
from backslide.pool.base import TICK_S, Abandoned, Batch, Pool, Slot, Work
from backslide.pool.loop import LoopPool, SharedLoop
from backslide.pool.threads import drive

_SIGNAL = signal.SIGURG  # Applications do not use it, as they may SIGALRM.
_GIVE_UP_S = 30.0


class _Interrupter:
    """Stops an overdue sample with a signal, which also ends a sleep or a wait for a socket."""

    def __init__(self, is_running: Callable[[Slot], bool]) -> None:
        self._is_running = is_running
        self.overdue: dict[Slot, float] = {}  # with when each ran out of time

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = signal.signal(_SIGNAL, self._raise)
        try:
            yield
        finally:
            signal.signal(_SIGNAL, before)

    def insist(self, now: float) -> None:
        """Signal for as long as an overdue sample holds the thread, since its code may catch the exception."""
        for slot, since in list(self.overdue.items()):
            if not self._is_running(slot):
                del self.overdue[slot]
            elif now < since + _GIVE_UP_S:
                signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            else:
                print(
                    "A sample ran out of time and cannot be interrupted. What had finished is stored: continue with "
                    "--resume, and with --concurrency 2 or more, which leaves such a sample behind.",
                    file=sys.stderr,
                )
                processes.end_children()
                processes.exit_now(processes.COULD_NOT_TELL)

    def _raise(self, *_: object) -> None:
        if any(map(self._is_running, list(self.overdue))):
            raise Abandoned


class MainThreadPool(Pool):
    """Runs sync functions on the thread that calls `run`."""

    def __init__(self, begin: Callable[[Any], Work | None], tick: Callable[[], None]) -> None:
        self._current: Slot | None = None
        self._interrupter = _Interrupter(lambda slot: slot is self._current)
        super().__init__(1, begin, tick)

    def wake(self) -> None:
        pass

    def wait(self, batch: Batch) -> None:
        with self._interrupter.listening():
            while slot := self.take():
                self.running[slot] = True
                with suppress(Abandoned):
                    try:
                        self._current = slot
                        self.context.copy().run(drive, slot.work)
                    finally:
                        self._current = None
                self._current = None
                if self.running.pop(slot, False):
                    slot.work.finish()
                    slot.batch.count_down()
        super().wait(batch)

    def abandon(self, slot: Slot) -> None:
        self._interrupter.overdue[slot] = time.monotonic()

    def inspect(self, now: float) -> None:
        super().inspect(now)
        self._interrupter.insist(now)


class MainLoopPool(LoopPool):
    """Runs the shared event loop on the thread that calls `run`."""

    def __init__(self, begin: Callable[[Any], Work | None], tick: Callable[[], None]) -> None:
        self._shared = SharedLoop.get()
        self._interrupter = _Interrupter(lambda slot: asyncio.current_task(self._shared.loop) is slot.task)
        super().__init__(1, begin, tick, self._shared.loop)

    def wake(self) -> None:
        if self._shared.is_lent:
            super().wake()

    def wait(self, batch: Batch) -> None:
        with self._shared.lent() as loop, self._interrupter.listening():
            self.wake()
            while not (batch.done.is_set() or self.closed.is_set()):
                with suppress(Abandoned, SystemExit):
                    loop.run_until_complete(asyncio.sleep(TICK_S))

    def abandon(self, slot: Slot) -> None:
        self._interrupter.overdue[slot] = time.monotonic()
        super().abandon(slot)

    def inspect(self, now: float) -> None:
        Pool.inspect(self, now)  # There is no other loop to move to, and no other sample to delay.
        self._interrupter.insist(now)
