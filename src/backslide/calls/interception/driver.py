"""Runs an exchange's steps for an HTTP client, sync or async. Each client's adapter only says how to send."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from time import perf_counter
from typing import Any

from backslide.calls.exchange import Exchange
from backslide.calls.faults import HttpResult
from backslide.calls.interception.threads import thread_job
from backslide.calls.protocols.api import Endpoint
from backslide.calls.protocols.request import read_request
from backslide.calls.scope import Scope, current
from backslide.calls.waiting import Send

_FRAMING = ("content-encoding", "content-length", "transfer-encoding")  # untrue of a decoded body


def open_exchange(
    scope: Scope, endpoint: Endpoint, content: bytes, headers: Mapping[str, str], task: object = None
) -> Exchange | None:
    """None if the body is no model request. `task` is the asyncio task that makes the call, if any."""
    request = read_request(endpoint, content, headers)
    return (
        Exchange(scope, request, task or thread_job.get() or threading.current_thread()) if request else None
    )


def run(exchange: Exchange, send: Callable[[Send], HttpResult]) -> HttpResult:
    """Sleep and send as the exchange asks. If its last attempt ended in an exception, raise that."""
    steps, result = exchange.run(), None
    token = current.set(None)  # a transport may send through another client
    try:
        while True:
            step, result = steps.send(result), None
            if isinstance(step, Send):
                result = send(step)
            elif step:
                time.sleep(step)
    except StopIteration as done:
        return _unless_raised(done.value)
    finally:
        steps.close()
        current.reset(token)


async def run_async(exchange: Exchange, send: Callable[[Send], Awaitable[HttpResult]]) -> HttpResult:
    steps, result = exchange.run(), None
    token = current.set(None)
    try:
        while True:
            step = steps.send(result)
            result = await (send(step) if isinstance(step, Send) else asyncio.sleep(step))
    except StopIteration as done:
        return _unless_raised(done.value)
    finally:
        steps.close()
        current.reset(token)


def _unless_raised(result: HttpResult) -> HttpResult:
    if result.exception:
        raise result.exception
    return result


class Download:
    """Collects the response to one attempt. `timeout_error` is the client library's own exception."""

    def __init__(self, exchange: Exchange, step: Send, timeout_error: Callable[[str], Exception]) -> None:
        self._scope, self._timeout, self._timeout_error = exchange.scope, step.timeout, timeout_error
        self._began = perf_counter()
        self._chunks: list[bytes] = []

    def streams(self, response: Any) -> bool:
        """Whether the body should reach the client bit by bit. A version check's never does."""
        kind = response.headers.get("content-type", "")
        return (
            response.status_code == 200 and not self._timeout and ("event-stream" in kind or "ndjson" in kind)
        )

    def add(self, chunk: bytes) -> None:
        """Raises once the reply is overdue. A client's own time-out is for each read, so a trickle escapes it."""
        self._chunks.append(chunk)
        if self._scope.given_up or (self._timeout and perf_counter() - self._began > self._timeout):
            raise self._timeout_error("The reply took too long.")

    def result(self, response: Any) -> HttpResult:
        headers = {
            name.lower(): value for name, value in response.headers.items() if name.lower() not in _FRAMING
        }
        stream = response if self.streams(response) else None
        return HttpResult(response.status_code, headers, b"".join(self._chunks), stream)
