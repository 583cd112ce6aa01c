"""A call's waits, which count towards neither its latency nor its sample's deadline.

A call does no I/O itself. It yields the seconds to sleep or the request to send, so that sync and async
clients share one implementation.
"""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from backslide.calls.latency import covered
from backslide.calls.record import Call
from backslide.calls.scope import ENDED, Scope

_NAP_S = 0.25  # a wait looks this often whether it has become pointless


class Send(NamedTuple):
    """A request to send. Only a version check has a `timeout`, and its reply is always read whole."""

    content: bytes
    timeout: float | None = None


T = TypeVar("T")
CallSteps = Generator[float | Send, Any, T]


class Refused(Exception):
    """The call may not go on. The client is told in an HTTP response."""


class Waiter:
    """Makes one call wait, and notes for how long."""

    def __init__(self, scope: Scope, call: Call) -> None:
        self.scope, self.call = scope, call
        self._waits: list[list[float]] = []
        self._held: list[object] = []

    def refuse_if_stopped(self) -> None:
        if reason := self.scope.meter.stopped or (self.scope.closed and ENDED):
            raise Refused(reason)

    def pause(self, delay: Callable[[], float]) -> CallSteps[None]:
        """Sleep for `delay()` seconds, again and again until there are none."""
        if (seconds := delay()) > 0:
            with self.waiting():
                while seconds > 0:
                    yield min(seconds, _NAP_S)
                    self.refuse_if_stopped()
                    seconds = delay()

    def sleep(self, seconds: float) -> CallSteps[None]:
        until = perf_counter() + seconds
        return self.pause(lambda: until - perf_counter())

    def wait_while(self, blocked: Callable[[], bool]) -> CallSteps[None]:
        """Wait by polling, since the calls waited for may be in any thread or event loop."""
        since = perf_counter()
        return self.pause(lambda: 0.002 + (perf_counter() - since) / 10 if blocked() else 0.0)

    def claim(self, what: object) -> CallSteps[None]:
        """Wait until no other call of the run holds `what`, and hold it."""
        return self.wait_while(lambda: not self.take(what))

    def take(self, what: object) -> bool:
        """Claim `what` without waiting. False if another call holds it."""
        taken = self.scope.meter.claims.setdefault(what, self) is self
        if taken:
            self._held.append(what)
        return taken

    def release(self, *only: object) -> None:
        claims = self.scope.meter.claims
        for what in only or self._held:
            if claims.get(what) is self:
                claims.pop(what, None)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        wait = [perf_counter(), math.inf]
        self._waits.append(wait)
        self.scope.waits.append(wait)
        try:
            yield
        finally:
            wait[1] = perf_counter()
            self.call.waited_ms = 1000 * covered(self._waits, wait[1])
