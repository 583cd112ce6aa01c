"""What the pools share: the queue of work, and the watch over time limits."""

import contextvars
import ctypes
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from backslide.pool import processes

TICK_S = 0.05


class Caller(Protocol):
    """Calls a user's function, sync or async, in the way that suits the pool."""

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]: ...


class Work(Protocol):
    """One sample. It ends with exactly one of `finish`, `expire` (out of time) and `cancel` (given up)."""

    deadline: float

    async def run(self, call: Caller) -> None: ...
    def overdue(self, now: float) -> bool: ...
    def finish(self) -> None: ...
    def expire(self) -> None: ...
    def cancel(self) -> None: ...


class Abandoned(BaseException):
    """Raised inside code that ran past its time limit."""


class Batch:
    def __init__(self, size: int) -> None:
        self.left = list(range(size))  # A pop is atomic, so threads count down without a lock.
        self.done = threading.Event()

    def count_down(self) -> None:
        if self.left.pop() == 0:
            self.done.set()


class Slot:
    """Work under way. Whoever takes it out of `Pool.running` settles it."""

    __slots__ = ("batch", "job", "task", "thread", "work")

    def __init__(self, batch: Batch, job: Any, work: Work) -> None:
        self.batch, self.job, self.work = batch, job, work
        self.thread: int | None = None
        self.task: Any = None


class Pool:
    """Runs up to `size` jobs at once. Several threads may call `run`, which keeps it full across shards.

    `begin` turns a job into work, or into None to skip it. `tick` is called some twenty times a second.
    """

    def __init__(self, size: int, begin: Callable[[Any], Work | None], tick: Callable[[], None]) -> None:
        self.size, self.begin, self.tick = size, begin, tick
        self.waiting: deque[tuple[Batch, Any]] = deque()
        self.running: dict[Slot, bool] = {}
        self.context = contextvars.copy_context()
        self.closed = threading.Event()
        self.error: BaseException | None = None
        self._abandoned = False
        self._earlier_children = processes.children()
        self._watchdog = threading.Thread(target=self._watch, name="backslide-watchdog", daemon=True)
        self._watchdog.start()

    def run(self, jobs: Sequence[Any]) -> None:
        """Return when all jobs have ended or the pool is closed. Our own faults, such as a full disk, are raised."""
        if jobs and not self.closed.is_set():
            batch = Batch(len(jobs))
            self.waiting.extend([(batch, job) for job in jobs])
            self.wake()
            self.wait(batch)
        if self.error:
            raise self.error

    def wait(self, batch: Batch) -> None:
        while not batch.done.wait(TICK_S) and not self.closed.is_set():
            pass

    def close(self) -> None:
        """Give up whatever is left. If any sample was cut off, end the processes that the samples started."""
        self.closed.set()
        self.waiting.clear()
        self._watchdog.join()
        for slot in list(self.running):
            if self.running.pop(slot, False):
                self._abandoned = True
                slot.work.cancel()
                self.abandon(slot)
        if self._abandoned:
            self._abandoned = False
            processes.end_children(spared=self._earlier_children)
            _let_the_process_exit()

    def wake(self) -> None:
        """Start on waiting jobs, as far as the size allows."""
        raise NotImplementedError

    def abandon(self, slot: Slot) -> None:
        """Stop the slot's code if that can be done, and free its place."""
        raise NotImplementedError

    def take(self) -> Slot | None:
        while True:
            try:
                batch, job = self.waiting.popleft()
            except IndexError:
                return None
            if (work := self.begin(job)) is not None:
                return Slot(batch, job, work)
            batch.count_down()

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        self.closed.set()
        self.waiting.clear()

    def inspect(self, now: float) -> None:
        for slot in list(self.running):
            if slot.work.overdue(now) and self.running.pop(slot, False):
                self._abandoned = True
                slot.work.expire()
                self.abandon(slot)
                slot.batch.count_down()
                self.wake()

    def _watch(self) -> None:
        try:
            while not self.closed.wait(TICK_S):
                self.inspect(time.monotonic())
                self.tick()
        except BaseException as error:
            self.fail(error)


def interrupt(thread: int | None) -> None:
    """Raise `Abandoned` in a thread at its next bytecode. This ends a spin, which would slow all others."""
    if thread is not None:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Abandoned))


def _let_the_process_exit() -> None:
    """Python joins every executor's threads at exit, daemons too, and so would wait for a hung sample's."""
    if executors := sys.modules.get("concurrent.futures.thread"):
        frames = sys._current_frames()
        for thread in list(executors._threads_queues):
            busy = thread.ident in frames and frames[thread.ident].f_code is not executors._worker.__code__
            if thread.daemon or busy:
                executors._threads_queues.pop(thread, None)
                # Up to Python 3.12 this list has the threads that are waited for. The command line has a deadline.
                getattr(threading, "_shutdown_locks", set()).discard(getattr(thread, "_tstate_lock", None))
