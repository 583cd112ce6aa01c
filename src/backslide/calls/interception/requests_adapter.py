"""Carries an exchange over requests. Imported only once the application has imported requests."""

import io
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

import requests
import urllib3

from backslide.calls.faults import Answer, Kind
from backslide.calls.interception.transports import SyncStream, Tap, open_exchange, overdue, received, run
from backslide.calls.protocols.endpoints import Endpoint
from backslide.calls.scope import Scope
from backslide.calls.waiting import Send


def send_through(
    scope: Scope, endpoint: Endpoint, original: Callable[..., Any], adapter: Any, request: Any, **options: Any
) -> Any:
    content = request.body.encode() if isinstance(request.body, str) else request.body
    headers = {name.lower(): str(value) for name, value in request.headers.items()}
    exchange = open_exchange(scope, endpoint, content, headers) if isinstance(content, bytes) else None
    if exchange is None:
        return original(adapter, request, **options)

    def send(step: Send) -> Answer:
        began, chunks, outgoing = perf_counter(), [], request.copy()
        outgoing.body, outgoing.headers["Content-Length"] = step.content, str(len(step.content))
        try:
            response = original(
                adapter, outgoing, **{**options, "timeout": step.timeout or options.get("timeout")}
            )
            answer = received(step, response)
            if answer.stream is None:
                with response:
                    for chunk in _chunks(response):
                        chunks.append(chunk)
                        if overdue(exchange, step, began):
                            raise requests.ReadTimeout("The reply took too long.")
        except requests.RequestException as error:
            return Answer(exception=error, kind=_kind(error))
        answer.content = b"".join(chunks)
        return answer

    answer = run(exchange, send)
    body: Any = io.BytesIO(answer.content)
    if answer.stream is not None:
        body = _Reader(SyncStream(Tap(exchange, answer), _chunks(answer.stream)))
    raw = urllib3.HTTPResponse(body, answer.headers, answer.status, preload_content=False)
    if answer.stream is not None:
        raw.stream = lambda *args, **kwargs: filter(None, body.stream)  # type: ignore[method-assign,assignment]
    return adapter.build_response(request, raw)


def _chunks(response: Any) -> Iterator[bytes]:
    """As they arrive, where `iter_content` would wait for a full block."""
    try:
        while chunk := response.raw.read1(65_536, decode_content=True):
            yield chunk
    except urllib3.exceptions.ReadTimeoutError as error:
        raise requests.ReadTimeout(error) from error
    except urllib3.exceptions.HTTPError as error:
        raise requests.exceptions.ChunkedEncodingError(error) from error


class _Reader(io.RawIOBase):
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


def _kind(error: Exception) -> Kind:
    reason = getattr(error.args[0], "reason", None) if error.args else None
    unreachable = (
        urllib3.exceptions.ConnectTimeoutError | urllib3.exceptions.SSLError | urllib3.exceptions.ProxyError
    )
    if isinstance(reason, unreachable):
        return "unreachable"
    return "timeout" if isinstance(error, requests.Timeout) else "failing"
