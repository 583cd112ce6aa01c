"""What API keys look like, and their removal from anything that is about to be stored or shown."""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple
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
_WEBHOOK = re.compile(r"(?:NOTIFY|WEBHOOK)_URL$")  # Whoever has such a URL can post to it.
# A name such as MODEL_KEY may hold a setting. It does if its value is short words and numbers, as gpt-4o-mini is.
_CREDENTIAL = re.compile(r"api|access|secret|private|token|pass|auth|credential|sig|master|admin", re.I)
_WORD_OR_NUMBER = re.compile(r"[A-Za-z][a-z]{0,11}|[A-Z]{2,5}|[A-Za-z]{0,8}\d{1,2}[A-Za-z]?|\d{1,8}")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_WORDS = re.compile(r"[A-Za-z][a-z]*|[A-Z]+|[a-z]+(?:[ _-][a-z]+)*")


class KeyShape(NamedTuple):
    """A well-known kind of key: the literal text that it starts with, and a pattern for the rest.

    That pattern must not match ordinary text. `loose` is a pattern for the whole key that also takes what
    only resembles one, for masking logs, where a miss is worse than a false alarm.
    """

    name: str
    start: str
    rest: str
    loose: str = ""


_API_KEY = "an API key"
_PEM = r"[A-Z ]{0,20}PRIVATE KEY-----"
_JWT = r"[\w-]{8,1000}+\.[\w-]{8,}+\.[\w-]*"
_AWS = r"(?!\w{9}EXAMPLE)[A-Z0-9]{16}(?!\w)"
_STRIPE = r"(?:live|test)_[A-Za-z0-9]{24,}"
KEY_SHAPES = (
    KeyShape(
        "a private key",
        "-----BEGIN ",
        rf"{_PEM}(?:\s|\\+[nr]){{1,60}}[A-Za-z0-9+/]{{40}}(?:[A-Za-z0-9+/=]|[\r\n]\s*|\\+[nr] *)*+(?:-----END {_PEM})?",
        rf"-----BEGIN {_PEM}[\s\S]*?(?:-----END {_PEM}|\Z)",
    ),
    KeyShape(
        _API_KEY,
        "sk-",
        r"(?=[\w-]{0,200}?[A-Za-z0-9]{16})(?=[\w-]{0,200}?[A-Z0-9])[\w-]{20,}"
        r"|(?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Z])[\w-]{32,}",
        r"[spr]k[-_](?:live_|test_|proj-|ant-|(?=[\w-]{0,60}[\dA-Z]))[\w-]{16,}",
    ),
    KeyShape(_API_KEY, "sk_", _STRIPE),
    KeyShape(_API_KEY, "rk_", _STRIPE),
    KeyShape(_API_KEY, "AIza", r"[\w-]{35}(?!\w)", r"AIza[\w-]{35}"),
    KeyShape(_API_KEY, "gsk_", r"[A-Za-z0-9]{40,}", r"gsk_\w{20,}"),
    KeyShape(_API_KEY, "xai-", r"[A-Za-z0-9]{40,}", r"xai-[\w-]{10,}"),
    KeyShape(_API_KEY, "hf_", r"[A-Za-z0-9]{34,}", r"hf_\w{20,}"),
    KeyShape("an AWS access key", "AKIA", _AWS, r"AKIA[A-Z0-9]{16}"),
    KeyShape("an AWS access key", "ASIA", _AWS, r"ASIA[A-Z0-9]{16}"),
    *(KeyShape("a GitHub token", f"gh{c}_", r"[A-Za-z0-9]{36,}", rf"gh{c}_\w{{20,}}") for c in "pousr"),
    KeyShape("a GitHub token", "github_pat_", r"[A-Za-z0-9]{22}_\w{40,}", r"github_pat_\w{20,}"),
    KeyShape("a GitLab token", "glpat-", r"(?=[\w-]{0,20}\d)[\w-]{20,}", r"glpat-[\w-]{10,}"),
    KeyShape("a Slack token", "xox", r"[abeprs]-\d[\w-]{20,}", r"xox[abeprs]-[\w-]{10,}"),
    KeyShape("an npm token", "npm_", r"[A-Za-z0-9]{36,}", r"npm_\w{20,}"),
    KeyShape("a webhook secret", "whsec_", r"[A-Za-z0-9+/]{24,}=*", r"whsec_\w{20,}"),
    KeyShape("a bearer token", "Bearer ", r"(?=[\w.~+/-]{0,200}?\d)[\w.~+/-]{20,}=*"),
    KeyShape("a JSON web token", "eyJ", _JWT, f"eyJ{_JWT}"),
)
_STARTS = {shape.start.encode(): shape for shape in KEY_SHAPES}
_ANY_START = re.compile(b"|".join(_STARTS))
# Every shape has a word of 20 key characters that begins at most `_LEAD` bytes after its start.
_KEY_CHARACTERS = bytes(chr(n).isalnum() or chr(n) in "_-+/.~" for n in range(256))
_LONG_WORD, _LEAD = b"\1" * 20, 120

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
    for start in _starts_by_long_words(data):
        data = _in_json(_STARTS[start]).sub(MASK, data)
    return data


def scrub_text(text: str) -> str:
    return scrub(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")


def kinds_of_key(text: str) -> list[str]:
    """The names of the kinds of key that a text holds, each once."""
    found = (
        shape.name
        for shape in KEY_SHAPES
        if shape.start in text
        and re.search(rf"(?<![A-Za-z0-9]){shape.start}(?:{shape.rest})", text, re.ASCII)
    )
    return list(dict.fromkeys(found))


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
    """Remember the credentials in environment variables.

    It runs before every scrub, since applications load `.env` files at any time. An unchanged environment
    costs under a microsecond.
    """
    global _environment
    raw = getattr(os.environ, "_data", os.environ)
    if raw == _environment:
        return
    snapshot = dict(raw)
    for name, value in dict(os.environ).items():
        if names_a_secret(name) and not value.startswith(("/", "./", "~")):
            if _CREDENTIAL.search(name) or not _is_identifier(value):
                remember(value)
        elif _WEBHOOK.search(name):
            remember(value)
            if (
                len(path := value.partition("://")[2].partition("/")[2]) >= 16
            ):  # HTTP libraries' errors give the path alone.
                remember(path)
        elif "@" in value and (password := _URL_PASSWORD.search(value)):
            remember(password[1])
    _environment = snapshot


def _starts_by_long_words(data: bytes) -> list[bytes]:
    """The starts of the shapes that the data may hold. Looking only near long words is several times faster."""
    marks, end = data.translate(_KEY_CHARACTERS) + b"\0", 0
    while (word := marks.find(_LONG_WORD, end)) >= 0:
        since, end = max(end, word - _LEAD), marks.find(0, word)
        if _ANY_START.search(data, since, end):
            return [start for start in _STARTS if start in data]
    return []


@cache
def _in_json(shape: KeyShape) -> re.Pattern[bytes]:
    """Matches a key that starts a word, also after an escape such as \\n, but not one inside base64."""
    start = shape.start
    return re.compile(rf"{start}(?:(?<![\w+/-]{start})|(?<=\\[nrt]{start}))(?:{shape.rest})".encode())


def _is_identifier(value: str) -> bool:
    return not value.startswith("sk-") and all(map(_WORD_OR_NUMBER.fullmatch, re.split(r"[-_./:]", value)))


def _looks_real(secret: str) -> bool:
    if len(secret) < 8 or not secret.isprintable() or re.fullmatch(r"[\d.]{,19}", secret):
        return False
    return len(secret) >= 16 or secret.startswith("sk-") or not _WORDS.fullmatch(secret)


def _replace(data: bytes, spelling: bytes) -> bytes:
    """Redact one spelling. If its first letter ends a JSON escape, as the n of \\n does, the escape stays whole."""
    if spelling[:1] in b"bfnrtu" and b"\\" + spelling in data:
        data = data.replace(b"\\" + spelling, b"\\n" + MASK)
    return data.replace(spelling, MASK)
