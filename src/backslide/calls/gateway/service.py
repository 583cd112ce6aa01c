"""A long-running service that a suite's task talks to."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from backslide.errors import InputError

_GATEWAY = re.compile(r"http://(?:127\.0\.0\.1|localhost):(?P<port>\d{1,5})/(?P<token>[\w.-]{16,})/?", re.A)


class Service:
    """An application behind its own server, whose model calls count as the samples'. See docs/clients.md.

    Give a `command` that starts it, in which `{port}` stands for its port. Or, for one that you start yourself,
    give its `url` and the `gateway` that its base URLs point at.
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        gateway: str | None = None,
        cwd: str | os.PathLike[str] = ".",
        env: Mapping[str, str] | None = None,
        start_timeout: float = 60.0,
        one_at_a_time: bool = False,
    ) -> None:
        self.command = shlex.split(command) if isinstance(command, str) else list(map(str, command or ()))
        if bool(self.command) == bool(gateway) or not (self.command or url):
            raise InputError(
                'Give a Service the command that starts it, as Service("uvicorn app:app --port {port}"). '
                "For one that you start yourself, give url= and gateway= in its place."
            )
        self.url = (url or f"http://127.0.0.1:{_free_port()}").rstrip("/")
        if not re.fullmatch(r"https?://[^/]*[\w\]](:\d{1,5})?(/.*)?", self.url):
            raise InputError(f'A Service\'s url is a whole URL, as "http://127.0.0.1:8000", not {url!r}.')
        self.host, self.port = address_of(self.url)
        self.has_fixed_port = bool(url)
        pointed = _GATEWAY.fullmatch(gateway or "")
        if gateway and not pointed:
            raise InputError(
                "A Service's gateway is http://127.0.0.1:PORT/TOKEN, with a port of your choice and a secret "
                "token of at least 16 letters and digits."
            )
        self.gateway = (int(pointed["port"]), pointed["token"]) if pointed else None
        self.name = shlex.join(self.command) or self.url
        self.cwd, self.env = cwd, dict(env or {})
        self.start_timeout, self.one_at_a_time = start_timeout, one_at_a_time

    def __repr__(self) -> str:
        return f"Service({self.name!r})"


def address_of(url: str) -> tuple[str, int]:
    """A URL's host and port."""
    parts = urlsplit(url)
    return host_name(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)


def host_name(host: str) -> str:
    """The host in lower case, with one spelling for loopback."""
    return "localhost" if host in ("127.0.0.1", "::1", "0.0.0.0") else host.lower()


def _free_port() -> int:
    import socket

    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]
