"""Removes keys from anything that is about to be stored or shown."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote

import orjson

MASK = b"[redacted]"

_NAME = re.compile(
    r"(?:^|[_-])(?:key|token|secret|password|passwd|credentials?|authorization|auth|sig|signature)(?:[_-]?\d+)?$"
    r"|api[_-]?key|secret[_-]key",
    re.IGNORECASE,
)
_NOT_SECRET = re.compile(
    r"idempotency|(?:public|cache|partition|sort|primary)[_-]key|[_-](?:file|path|id|name)$", re.I
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_WORDS = re.compile(r"[A-Za-z][a-z]*|[A-Z]+|[a-z]+(?:[ _-][a-z]+)*")

# Each pattern starts with a literal, which is looked for first: that is many times faster than one
# alternation. A key starts a word, also after a JSON escape such as \n.
_SHAPES = [
    (start, re.compile(rb"%s(?:(?<![\w+/-]%s)|(?<=\\[nrt]%s))%s" % (start, start, start, rest)))
    for start, rest in [
        (b"sk-", rb"(?=[\w-]*?[A-Za-z0-9]{16})(?=[\w-]*?[A-Z0-9])[\w-]{20,}"),
        (b"AIza", rb"[\w-]{35}(?![\w+/])"),
        (b"gsk_", rb"[A-Za-z0-9]{40,}"),
        (b"xai-", rb"[A-Za-z0-9]{40,}"),
        (b"hf_", rb"[A-Za-z0-9]{34,}"),
        (b"ghp_", rb"[A-Za-z0-9]{36,}"),
        (b"AKIA", rb"[A-Z0-9]{16}(?![\w+/])"),
        (b"Bearer ", rb"(?=[\w.~+/-]*?\d)[\w.~+/-]{20,}=*"),
    ]
]

_seen: dict[str, tuple[bytes, ...]] = {}  # each credential met, and the ways it may be written
_spellings: tuple[bytes, ...] = ()
_environment: dict[object, object] = {}
_room: dict[str, int] = {}  # by header: how many more of its values to remember
_MAX_VALUES = 100  # a signature is new in each request, and no use for another


def scrub(data: bytes) -> bytes:
    """Replace keys with `[redacted]`. Serialized JSON stays valid."""
    read_environment()
    for spelling in _spellings:
        if data.find(spelling) >= 0:  # three times as fast as `in`
            data = _replace(data, spelling)
    for start, shape in _SHAPES:
        if data.find(start) >= 0:
            data = shape.sub(MASK, data)
    return data


def scrub_text(text: str) -> str:
    return scrub(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def names_a_secret(name: str) -> bool:
    """Whether a variable, header or URL parameter of this name holds a credential."""
    return bool(_NAME.search(name)) and not _NOT_SECRET.search(name)


def remember(value: str) -> None:
    """Scrub this credential from now on, unless it is a placeholder that ordinary text could contain."""
    global _spellings
    if value in _seen:
        return
    secret = re.sub(r"(?i)^(?:bearer|basic|token|key)\s+", "", value.strip())
    spellings: tuple[bytes, ...] = ()
    if _looks_real(secret):
        spellings = tuple({secret.encode(), orjson.dumps(secret)[1:-1], quote(secret, safe="").encode()})
    _seen[value] = spellings
    if spellings:
        every = {spelling for known in list(_seen.values()) for spelling in known}
        _spellings = tuple(sorted(every, key=len, reverse=True))


def remember_sent(fields: Mapping[str, str]) -> None:
    """Take the credentials from a request's headers or URL parameters."""
    for name, value in fields.items():
        room = _room.get(name)
        if room is None:
            room = _room[name] = _MAX_VALUES if names_a_secret(name) else 0
        if room > 0 and value not in _seen:
            _room[name] -= 1
            remember(value)


def read_environment() -> None:
    """Applications load `.env` files at any time. Comparing the raw mapping takes under a microsecond."""
    global _environment
    raw = getattr(os.environ, "_data", os.environ)
    if raw == _environment:
        return
    snapshot = dict(raw)
    for name, value in dict(os.environ).items():
        if names_a_secret(name) and not value.startswith(("/", "./", "~")):
            remember(value)
        elif "@" in value and (password := _URL_PASSWORD.search(value)):
            remember(password[1])
    _environment = snapshot


def _looks_real(secret: str) -> bool:
    if len(secret) < 8 or not secret.isprintable() or re.fullmatch(r"[\d.]{,19}", secret):
        return False
    return len(secret) >= 16 or secret.startswith("sk-") or not _WORDS.fullmatch(secret)


def _replace(data: bytes, spelling: bytes) -> bytes:
    """A match whose first letter ends a JSON escape, as the n of \\n does, keeps that letter."""
    if spelling[:1] in b"bfnrtu" and b"\\" + spelling in data:
        data = data.replace(b"\\" + spelling, b"\\n" + MASK)
    return data.replace(spelling, MASK)
