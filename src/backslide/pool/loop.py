"""The pool for suites with an async task, grader or sandbox."""

import asyncio
import contextvars
import inspect
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from backslide.pool.base import TICK_S, Abandoned, Pool, Slot, Work, interrupt
from backslide.pool.processes import end_if_forked

_STALLED_S = 4 * TICK_S
_RESCUE_S = 0.5


class SharedLoop:
    """One event loop serves every run of the process, as an application's async clients stay bound to it."""

    _lock = threading.Lock()
    _current: "SharedLoop | None" = None

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        # The default of a few threads would cap a task that uses asyncio.to_thread.
        self.loop.set_default_executor(ThreadPoolExecutor(1024))
        self._at_home, self._turning = threading.Event(), threading.Lock()
        self._at_home.set()
        self.thread = threading.Thread(target=self._serve, name="backslide-loop", daemon=True)
        contextvars.Context().run(self.thread.start)

    def _serve(self) -> None:
        asyncio.set_event_loop(self.loop)
        while not self.loop.is_closed():
            self._at_home.wait()
            with self._turning, suppress(Abandoned, SystemExit, KeyboardInterrupt):
                if not self.is_lent:
                    self.loop.run_forever()

    @property
    def is_lent(self) -> bool:
        return not self._at_home.is_set()

    @contextmanager
    def lent(self) -> Iterator[asyncio.AbstractEventLoop]:
        """Stop the loop on its own thread, so that the caller can run it for a while."""
        self._at_home.clear()
        try:
            self.loop.call_soon_threadsafe(self._stop_at_home)
            with self._turning:
                yield self.loop
        finally:
            self._at_home.set()

    def _stop_at_home(self) -> None:
        if threading.current_thread() is self.thread:
            self.loop.stop()

    @classmethod
    def get(cls, stuck: asyncio.AbstractEventLoop | None = None) -> "SharedLoop":
        with cls._lock:
            if cls._current is None or cls._current.loop is stuck:
                cls._current = cls()
            return cls._current


def wait_for(awaitable: Awaitable[Any]) -> Any:
    """Await from a plain thread."""

    async def result() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), SharedLoop.get().loop).result()


class LoopPool(Pool):
    """Async functions share one event loop, and sync ones get a thread each.

    While one sample blocks the loop, the others' clocks stop. If it is still blocking at its time limit,
    the others start again on a new loop.
    """

    def __init__(
        self,
        size: int,
        begin: Callable[[Any], Work | None],
        tick: Callable[[], None],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        shared = None if loop else SharedLoop.get()
        self._loop = loop or SharedLoop.get().loop
        self._loop_thread = shared.thread.ident if shared else None
        self._beat = self._inspected = time.monotonic()
        self._rescue_at: float | None = None
        self._errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle: list[None] = []
        self._last_async: object = None
        super().__init__(size, begin, tick)

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._fill)

    def abandon(self, slot: Slot) -> None:
        if asyncio.current_task(self._loop) is slot.task and self._stalled(time.monotonic()):
            interrupt(self._loop_thread)
            self._rescue_at = time.monotonic() + _RESCUE_S
        interrupt(slot.thread)
        self._loop.call_soon_threadsafe(slot.task.cancel)

    def close(self) -> None:
        super().close()
        self._errands.put(None)
        if self._rescue_at and self._loop_thread and self._stalled(time.monotonic()):
            SharedLoop.get(stuck=self._loop)  # The next run must not find it blocked.

    def inspect(self, now: float) -> None:
        if self._stalled(now):
            blocking = asyncio.current_task(self._loop)
            owner = next((slot for slot in list(self.running) if slot.task is blocking), None)
            if self._rescue_at and now > self._rescue_at:
                self._move_to_a_new_loop()
            elif owner or self._rescue_at:
                for slot in list(self.running):
                    if slot is not owner:
                        slot.work.deadline += now - self._inspected
            elif any(slot.work.overdue(now) for slot in list(self.running)):
                # A task that a sample started is blocking, and there is no telling whose it is.
                interrupt(self._loop_thread)
                self._rescue_at = now + _RESCUE_S
        else:
            self._rescue_at = None
        self._inspected = now
        self._loop.call_soon_threadsafe(self._pulse)
        super().inspect(now)

    def _stalled(self, now: float) -> bool:
        return now - self._beat > _STALLED_S

    def _pulse(self) -> None:
        self._beat = time.monotonic()

    def _move_to_a_new_loop(self) -> None:
        stuck, shared = self._loop, SharedLoop.get(stuck=self._loop)
        for slot in list(self.running):
            if self.running.pop(slot, False):
                slot.work.cancel()
                stuck.call_soon_threadsafe(slot.task.cancel)
                self.waiting.appendleft((slot.batch, slot.job))
        self._loop, self._loop_thread, self._rescue_at = shared.loop, shared.thread.ident, None
        self._pulse()
        self.wake()

    def _fill(self) -> None:
        try:
            while (
                asyncio.get_running_loop() is self._loop
                and len(self.running) < self.size
                and (slot := self.take())
            ):
                slot.task = self._loop.create_task(self._serve(slot), context=self.context.copy())
                self.running[slot] = True
        except Exception as error:
            self.fail(error)

    async def _serve(self, slot: Slot) -> None:
        try:
            await slot.work.run(partial(self._call, slot))
            if self.running.pop(slot, False):
                slot.work.finish()
                slot.batch.count_down()
                self._fill()
        except Abandoned:
            pass
        except (Exception, KeyboardInterrupt) as error:
            self.fail(error)

    async def _call(self, slot: Slot, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if function is self._last_async or inspect.iscoroutinefunction(function):
            self._last_async = function  # Asking again for every sample would cost a twentieth of its time.
            try:
                result = await function(*args, **kwargs)
            except BaseException as raised:
                end_if_forked(raised)
                raise
            end_if_forked()
            return result
        result, error = await self._on_a_thread(slot, partial(function, *args, **kwargs))
        if error:
            raise error
        return await result if hasattr(type(result), "__await__") else result

    def _on_a_thread(self, slot: Slot, function: Callable[[], Any]) -> "asyncio.Future[tuple[Any, Any]]":
        """An executor's threads would keep the process from exiting, so these are our own daemons."""
        future, context = self._loop.create_future(), contextvars.copy_context()

        def errand() -> None:
            slot.thread = threading.get_ident()
            try:
                outcome: tuple[Any, Any] = context.run(function), None
            except BaseException as error:
                outcome = None, error
            end_if_forked(outcome[1])
            slot.thread = None
            self._idle.append(None)
            with suppress(RuntimeError):  # The caller's loop has closed.
                future.get_loop().call_soon_threadsafe(deliver, outcome)

        def deliver(outcome: tuple[Any, Any]) -> None:
            if not future.done():
                future.set_result(outcome)

        self._errands.put(errand)
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._run_errands, name="backslide-sample", daemon=True).start()
        return future

    def _run_errands(self) -> None:
        while errand := self._errands.get():
            with suppress(Abandoned):
                errand()
        self._errands.put(None)
