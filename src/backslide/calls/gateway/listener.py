"""The gateway's port. The server behind it is started by the first connection, so most programs never start it."""

import secrets
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context

from backslide.calls.gateway.tickets import Ticket
from backslide.calls.scope import Scope

#: Finds a call's sample, from what follows the token in its URL and from its `traceparent` header.
Credit = Callable[[str, str], Scope]
_STOP_S = 5.0


class Gateway:
    """Listens on loopback until it is closed. Unless given, the port is a free one and the token is random."""

    def __init__(self, credit: Credit, endpoints: tuple[str, ...], port: int = 0, token: str = "") -> None:
        self._credit, self._endpoints = credit, endpoints
        self._token = token or secrets.token_hex(16)
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        self._url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{self._token}"
        self._closing, self._closed = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="backslide-gateway", daemon=True)
        Context().run(self._thread.start)  # outside the sample that happens to need it first

    def ticket(self, holder: str = "") -> Ticket:
        """`holder` is handed to `credit` with each call that is made on this ticket."""
        return Ticket(f"{self._url}~{holder}" if holder else self._url, self._endpoints)

    def close(self) -> None:
        self._closing.send(b".")
        self._thread.join(_STOP_S)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # A forked child may hold it too.
        for each in (self._socket, self._closing, self._closed):
            each.close()

    def _serve(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._closed, selectors.EVENT_READ)
            if any(key.fileobj is self._closed for key, _ in selector.select()):
                return
        from backslide.calls.gateway.server import Forwarder, serve

        serve(Forwarder(self._token, self._credit, self._endpoints), self._socket.dup(), self._closed)
