"""Carries an exchange over httpx or httpx2, sync or async."""

import asyncio
from contextlib import aclosing, closing
from functools import cache
from types import ModuleType
from typing import Any

from backslide.calls.exchange import Exchange
from backslide.calls.faults import FaultKind, HttpResult
from backslide.calls.interception.driver import Download, open_exchange, run, run_async
from backslide.calls.interception.streams import AsyncStream, SyncStream
from backslide.calls.protocols.api import Endpoint
from backslide.calls.scope import Scope
from backslide.calls.waiting import Send


class HttpxTransport:
    """Stands in for a client's transport for one request."""

    def __init__(self, httpx: ModuleType, inner: Any, scope: Scope, endpoint: Endpoint) -> None:
        self.httpx, self.inner, self.scope, self.endpoint = httpx, inner, scope, endpoint

    def handle_request(self, request: Any) -> Any:
        exchange = self._open(request, request.read()) if request.method == "POST" else None
        if exchange is None:
            return self.inner.handle_request(request)

        def send(step: Send) -> HttpResult:
            download = Download(exchange, step, self.httpx.ReadTimeout)
            try:
                response = self.inner.handle_request(self._request(request, step))
                if not download.streams(response):
                    with closing(response):
                        for chunk in response.iter_bytes():
                            download.add(chunk)
            except self.httpx.RequestError as error:
                return HttpResult(exception=error, kind=self._kind(error))
            return download.result(response)

        result = run(exchange, send)
        if result.stream is None:
            return self._response(result, self.httpx.ByteStream(result.content))
        stream = _subclass(SyncStream, self.httpx.SyncByteStream)
        return self._response(result, stream(exchange, result, result.stream.iter_bytes()))

    async def handle_async_request(self, request: Any) -> Any:
        task = asyncio.current_task()
        exchange = self._open(request, await request.aread(), task) if request.method == "POST" else None
        if exchange is None:
            return await self.inner.handle_async_request(request)

        async def send(step: Send) -> HttpResult:
            download = Download(exchange, step, self.httpx.ReadTimeout)
            try:
                response = await self.inner.handle_async_request(self._request(request, step))
                if not download.streams(response):
                    async with aclosing(response):
                        async for chunk in response.aiter_bytes():
                            download.add(chunk)
            except self.httpx.RequestError as error:
                return HttpResult(exception=error, kind=self._kind(error))
            return download.result(response)

        result = await run_async(exchange, send)
        if result.stream is None:
            return self._response(result, self.httpx.ByteStream(result.content))
        stream = _subclass(AsyncStream, self.httpx.AsyncByteStream)
        return self._response(result, stream(exchange, result, result.stream.aiter_bytes()))

    def _open(self, request: Any, content: bytes, task: object = None) -> Exchange | None:
        headers = {
            name.decode("latin-1").lower(): value.decode("latin-1") for name, value in request.headers.raw
        }
        return open_exchange(self.scope, self.endpoint, content, headers, task)

    def _request(self, request: Any, step: Send) -> Any:
        """The client's own request, or a copy with the step's body and time limit."""
        if step.content is request.content and not step.timeout:
            return request
        # A provider answers a repeated idempotency key from its own cache.
        dropped = (b"content-length", b"transfer-encoding", b"idempotency-key" if step.timeout else b"")
        headers = [header for header in request.headers.raw if header[0].lower() not in dropped]
        extensions = dict(request.extensions)
        if step.timeout:
            extensions[FaultKind.TIMEOUT] = self.httpx.Timeout(step.timeout).as_dict()
        return self.httpx.Request(
            "POST", request.url, headers=headers, content=step.content, extensions=extensions
        )

    def _response(self, result: HttpResult, stream: Any) -> Any:
        headers = [(name.encode(), value.encode()) for name, value in result.headers.items()]
        return self.httpx.Response(result.status, headers=headers, stream=stream)

    def _kind(self, error: Exception) -> FaultKind:
        if isinstance(error, self.httpx.ConnectError | self.httpx.ConnectTimeout | self.httpx.ProxyError):
            return FaultKind.UNREACHABLE
        if isinstance(error, self.httpx.LocalProtocolError | self.httpx.UnsupportedProtocol):
            return (
                FaultKind.KEY if "Bearer" in str(error) else FaultKind.REJECTED
            )  # an empty key makes an illegal header
        return FaultKind.TIMEOUT if isinstance(error, self.httpx.TimeoutException) else FaultKind.FAILING


@cache
def _subclass(ours: type, theirs: type) -> type:
    """httpx insists that a stream is of its own class, which is known only once it is imported."""
    return type(ours.__name__, (ours, theirs), {})
