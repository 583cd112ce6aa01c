"""Carries an exchange over requests. Imported only once the application has imported requests."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import requests
import urllib3

from backslide.calls.faults import FaultKind, HttpResult
from backslide.calls.interception.driver import Download, open_exchange, run
from backslide.calls.interception.streams import SyncStream
from backslide.calls.protocols.api import Endpoint
from backslide.calls.scope import Scope
from backslide.calls.waiting import Send


def send_through(
    scope: Scope, endpoint: Endpoint, original: Callable[..., Any], adapter: Any, request: Any, **options: Any
) -> Any:
    """Stands in for `HTTPAdapter.send`, which is `original`."""
    content = request.body.encode() if isinstance(request.body, str) else request.body
    headers = {name.lower(): str(value) for name, value in request.headers.items()}
    exchange = open_exchange(scope, endpoint, content, headers) if isinstance(content, bytes) else None
    if exchange is None:
        return original(adapter, request, **options)

    def send(step: Send) -> HttpResult:
        download, outgoing = Download(exchange, step, requests.ReadTimeout), request.copy()
        outgoing.body, outgoing.headers["Content-Length"] = step.content, str(len(step.content))
        try:
            response = original(
                adapter,
                outgoing,
                **{**options, FaultKind.TIMEOUT: step.timeout or options.get(FaultKind.TIMEOUT)},
            )
            if not download.streams(response):
                with response:
                    for chunk in _chunks(response):
                        download.add(chunk)
        except requests.RequestException as error:
            return HttpResult(exception=error, kind=_kind(error))
        return download.result(response)

    result = run(exchange, send)
    body: Any = io.BytesIO(result.content)
    if result.stream is not None:
        body = _StreamAsFile(SyncStream(exchange, result, _chunks(result.stream)))
    raw = urllib3.HTTPResponse(body, result.headers, result.status, preload_content=False)
    if result.stream is not None:
        raw.stream = lambda *args, **kwargs: filter(None, body.stream)  # type: ignore[method-assign,assignment]
    return adapter.build_response(request, raw)


def _chunks(response: Any) -> Iterator[bytes]:
    """The body's chunks as they arrive. `iter_content` would wait for a full block."""
    try:
        while chunk := response.raw.read1(65_536, decode_content=True):
            yield chunk
    except urllib3.exceptions.ReadTimeoutError as error:
        raise requests.ReadTimeout(error) from error
    except urllib3.exceptions.HTTPError as error:
        raise requests.exceptions.ChunkedEncodingError(error) from error


class _StreamAsFile(io.RawIOBase):
    def __init__(self, stream: SyncStream) -> None:
        self.stream = stream
        self._held = b""

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or next(filter(None, self.stream), b"")
        part, self._held = self._held[: len(buffer)], self._held[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)

    def close(self) -> None:
        self.stream.close()
        super().close()


def _kind(error: Exception) -> FaultKind:
    reason = getattr(error.args[0], "reason", None) if error.args else None
    unreachable = (
        urllib3.exceptions.ConnectTimeoutError | urllib3.exceptions.SSLError | urllib3.exceptions.ProxyError
    )
    if isinstance(reason, unreachable):
        return FaultKind.UNREACHABLE
    return FaultKind.TIMEOUT if isinstance(error, requests.Timeout) else FaultKind.FAILING
