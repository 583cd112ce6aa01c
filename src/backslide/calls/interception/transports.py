"""Carries an exchange over httpx, httpx2 or requests, sync or async."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import cache
from time import perf_counter
from types import ModuleType
from typing import Any

from backslide.calls.exchange import Exchange
from backslide.calls.faults import Answer, Kind
from backslide.calls.interception.threads import strand
from backslide.calls.protocols.endpoints import Endpoint
from backslide.calls.protocols.reply import without_usage
from backslide.calls.protocols.request import read_request
from backslide.calls.scope import Scope, current
from backslide.calls.waiting import Send

DRAIN_S = 30.0
_FRAMING = ("content-encoding", "content-length", "transfer-encoding")


def run(exchange: Exchange, send: Callable[[Send], Answer]) -> Answer:
    steps, answer = exchange.run(), None
    token = current.set(None)  # a transport may send through another client
    try:
        while True:
            step, answer = steps.send(answer), None
            if isinstance(step, Send):
                answer = send(step)
            elif step:
                time.sleep(step)
    except StopIteration as done:
        return _returned(done.value)
    finally:
        steps.close()
        current.reset(token)


async def run_async(exchange: Exchange, send: Callable[[Send], Any]) -> Answer:
    steps, answer = exchange.run(), None
    token = current.set(None)
    try:
        while True:
            step = steps.send(answer)
            answer = await (send(step) if isinstance(step, Send) else asyncio.sleep(step))
    except StopIteration as done:
        return _returned(done.value)
    finally:
        steps.close()
        current.reset(token)


def _returned(answer: Answer) -> Answer:
    if answer.exception:
        raise answer.exception
    return answer


def open_exchange(
    scope: Scope, endpoint: Endpoint, content: bytes, headers: Mapping[str, str], task: object = None
) -> Exchange | None:
    request = read_request(endpoint, content, headers)
    return Exchange(scope, request, task or strand.get() or threading.current_thread()) if request else None


def received(step: Send, response: Any) -> Answer:
    """A response whose body is still unread. It has a `stream` if it should reach the client bit by bit."""
    headers = {
        name.lower(): value for name, value in response.headers.items() if name.lower() not in _FRAMING
    }
    kind = headers.get("content-type", "")
    streamed = (
        response.status_code == 200 and not step.timeout and ("event-stream" in kind or "ndjson" in kind)
    )
    return Answer(response.status_code, headers, stream=response if streamed else None)


def overdue(exchange: Exchange, step: Send, began: float) -> bool:
    """A client's time-out is for each read, so a reply that drips would never meet it."""
    scope = exchange.scope
    return (scope.closed and not scope.finished) or bool(
        step.timeout and perf_counter() - began > step.timeout
    )


class Tap:
    """Keeps a copy of a stream on its way to the client, and ends the exchange once."""

    def __init__(self, exchange: Exchange, answer: Answer) -> None:
        self.exchange, self.answer = exchange, answer
        self.chunks: list[bytes] = []
        self.ended = False
        self.left_at: float | None = None
        self._drained_from = 0.0
        self._held = b""
        self._read_at = perf_counter()
        exchange.awaited = False

    def more(self) -> bool:
        """Whether to read another chunk."""
        scope = self.exchange.scope
        late = self.left_at is not None and perf_counter() - self._drained_from > DRAIN_S
        self.exchange.awaited = not (self.ended or late or (scope.closed and not scope.finished))
        return self.exchange.awaited

    def passing(self, chunk: bytes) -> bytes:
        self.exchange.awaited = False
        self._read_at = perf_counter()
        self.chunks.append(chunk)
        if not self.exchange.filtered:
            return chunk
        lines, newline, self._held = (self._held + chunk).rpartition(b"\n")
        return without_usage(lines + newline)

    def rest(self) -> bytes:
        return without_usage(self._held)

    def leave(self) -> None:
        """The client has stopped reading."""
        self.left_at, self._drained_from = self._read_at, perf_counter()

    def end(self, error: BaseException | None = None) -> None:
        if self.ended:
            return
        self.ended = True
        if not isinstance(error, Exception | None):
            self.exchange.cancel()
            return
        self.answer.content, self.answer.exception = b"".join(self.chunks), error
        if self.left_at is not None:
            self.answer.kind = "rejected"  # the client had all that it wanted
        self.exchange.end_stream(self.answer, self.left_at or perf_counter())


class SyncStream:
    """`chunks` is never wrapped in a generator, which would close it when the client stops early."""

    def __init__(self, tap: Tap, chunks: Iterator[bytes]) -> None:
        self._tap, self._chunks = tap, chunks
        self._closing = threading.Lock()
        tap.exchange.drain = lambda: asyncio.to_thread(self.close)

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := self._next()) is not None:
            yield chunk
        yield self._tap.rest()

    def _next(self) -> bytes | None:
        try:
            chunk = next(self._chunks, None) if self._tap.more() else None
        except BaseException as error:
            self._tap.end(error)
            raise
        if chunk is None:
            self._tap.end()
        return chunk if chunk is None else self._tap.passing(chunk)

    def close(self) -> None:
        with self._closing:
            self._tap.leave()
            try:
                while self._next() is not None:
                    pass
            except Exception:
                pass  # the tap has noted it, and the client has left
            finally:
                self._tap.answer.stream.close()


class AsyncStream:
    def __init__(self, tap: Tap, chunks: AsyncIterator[bytes]) -> None:
        self._tap, self._chunks = tap, chunks
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Lock()
        tap.exchange.drain = self.aclose

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._next()) is not None:
            yield chunk
        yield self._tap.rest()

    async def _next(self) -> bytes | None:
        try:
            chunk = await anext(self._chunks, None) if self._tap.more() else None
        except BaseException as error:
            self._tap.end(error)
            raise
        if chunk is None:
            self._tap.end()
        return chunk if chunk is None else self._tap.passing(chunk)

    async def aclose(self) -> None:
        if asyncio.get_running_loop() is not self._loop:
            return
        async with self._closing:
            self._tap.leave()
            try:
                async with asyncio.timeout(DRAIN_S):
                    while await self._next() is not None:
                        pass
            except Exception:
                pass  # the tap has noted it, and the client has left
            finally:
                await self._tap.answer.stream.aclose()


class HttpxTransport:
    """Stands in for a client's transport for one request."""

    def __init__(self, httpx: ModuleType, inner: Any, scope: Scope, endpoint: Endpoint) -> None:
        self.httpx, self.inner, self.scope, self.endpoint = httpx, inner, scope, endpoint

    def handle_request(self, request: Any) -> Any:
        exchange = self._open(request, request.read()) if request.method == "POST" else None
        if exchange is None:
            return self.inner.handle_request(request)

        def send(step: Send) -> Answer:
            began, chunks = perf_counter(), []
            try:
                response = self.inner.handle_request(self._request(request, step))
                answer = received(step, response)
                if answer.stream is None:
                    try:
                        for chunk in response.iter_bytes():
                            chunks.append(chunk)
                            if overdue(exchange, step, began):
                                raise self.httpx.ReadTimeout("The reply took too long.")
                    finally:
                        response.close()
            except self.httpx.RequestError as error:
                return Answer(exception=error, kind=self._kind(error))
            answer.content = b"".join(chunks)
            return answer

        answer = run(exchange, send)
        if answer.stream is None:
            return self._response(answer, self.httpx.ByteStream(answer.content))
        stream = _subclass(SyncStream, self.httpx.SyncByteStream)
        return self._response(answer, stream(Tap(exchange, answer), answer.stream.iter_bytes()))

    async def handle_async_request(self, request: Any) -> Any:
        task = asyncio.current_task()
        exchange = self._open(request, await request.aread(), task) if request.method == "POST" else None
        if exchange is None:
            return await self.inner.handle_async_request(request)

        async def send(step: Send) -> Answer:
            began, chunks = perf_counter(), []
            try:
                response = await self.inner.handle_async_request(self._request(request, step))
                answer = received(step, response)
                if answer.stream is None:
                    try:
                        async for chunk in response.aiter_bytes():
                            chunks.append(chunk)
                            if overdue(exchange, step, began):
                                raise self.httpx.ReadTimeout("The reply took too long.")
                    finally:
                        await response.aclose()
            except self.httpx.RequestError as error:
                return Answer(exception=error, kind=self._kind(error))
            answer.content = b"".join(chunks)
            return answer

        answer = await run_async(exchange, send)
        if answer.stream is None:
            return self._response(answer, self.httpx.ByteStream(answer.content))
        stream = _subclass(AsyncStream, self.httpx.AsyncByteStream)
        return self._response(answer, stream(Tap(exchange, answer), answer.stream.aiter_bytes()))

    def _open(self, request: Any, content: bytes, task: object = None) -> Exchange | None:
        headers = {
            name.decode("latin-1").lower(): value.decode("latin-1") for name, value in request.headers.raw
        }
        return open_exchange(self.scope, self.endpoint, content, headers, task)

    def _request(self, request: Any, step: Send) -> Any:
        if step.content is request.content and not step.timeout:
            return request
        # A provider answers a repeated idempotency key from its own cache.
        dropped = (b"content-length", b"transfer-encoding", b"idempotency-key" if step.timeout else b"")
        headers = [header for header in request.headers.raw if header[0].lower() not in dropped]
        extensions = dict(request.extensions)
        if step.timeout:
            extensions["timeout"] = self.httpx.Timeout(step.timeout).as_dict()
        return self.httpx.Request(
            "POST", request.url, headers=headers, content=step.content, extensions=extensions
        )

    def _response(self, answer: Answer, stream: Any) -> Any:
        headers = [(name.encode(), value.encode()) for name, value in answer.headers.items()]
        return self.httpx.Response(answer.status, headers=headers, stream=stream)

    def _kind(self, error: Exception) -> Kind:
        if isinstance(error, self.httpx.ConnectError | self.httpx.ConnectTimeout | self.httpx.ProxyError):
            return "unreachable"
        if isinstance(error, self.httpx.LocalProtocolError | self.httpx.UnsupportedProtocol):
            return "key" if "Bearer" in str(error) else "rejected"  # an empty key makes an illegal header
        return "timeout" if isinstance(error, self.httpx.TimeoutException) else "failing"


@cache
def _subclass(ours: type, theirs: type) -> type:
    return type(ours.__name__, (ours, theirs), {})
