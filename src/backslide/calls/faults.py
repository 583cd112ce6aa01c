"""What came back from one attempt, and what kind of failure it is."""

import re
import time
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from backslide.text.json import to_json, to_text
from backslide.text.keys import scrub_text

#: `rejected` is the request's fault. `key` and `quota` stop the run. `timeout` is the client's own limit,
#: so the client decides whether to try again. The rest are retried.
Kind = Literal["rejected", "key", "quota", "timeout", "throttled", "failing", "unreachable"]

MAX_RETRY_AFTER_S = 120.0  # a longer wait means that a quota is spent

_NO_CREDIT = re.compile(
    r"credit balance is too low|billing_hard_limit|billing_not_active|specified api usage limit"
)
_SPENT = re.compile(
    r'"(?:code|type)":\s*"[^"]*(?:quota|billing|budget)|quota.{0,12}exhausted|per.?day|daily|monthly'
    r"|insufficient (?:quota|balance|credit)"
)


@dataclass(slots=True)
class Answer:
    """An HTTP response with its body decoded, or the exception that came in its place."""

    status: int = 0
    headers: dict[str, str] = field(default_factory=dict)  # lower-case names
    content: bytes = b""
    stream: Any = None  # the client library's response, when the body is still to be streamed
    exception: Exception | None = None
    kind: Kind = "failing"  # of the exception


@dataclass(slots=True)
class Fault:
    kind: Kind
    message: str
    retry_after: float | None = None


def refusal(message: str) -> Answer:
    """A response that every client turns into an error of its own, and none retries."""
    error = {"message": f"Backslide refused this call. {message}", "type": "permission_error", "code": 403}
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return Answer(403, headers, to_json({"error": error}))


def fault_of(answer: Answer) -> Fault:
    """For an answer that is not a whole reply."""
    if answer.exception:
        return Fault(answer.kind, scrub_text(f"{type(answer.exception).__name__}: {answer.exception}"))
    status, text = answer.status, answer.content[:8000].decode(errors="replace")
    try:
        body = orjson.loads(answer.content)
        body = body[0] if isinstance(body, list) else body
        error = body.get("error") or body
        said = error.get("message") or error if isinstance(error, dict) else error
        if status == 200 and isinstance(error, dict) and isinstance(error.get("code"), int):
            status = error["code"]
    except (ValueError, AttributeError, LookupError):
        said = text
    message = f"HTTP {answer.status}: {' '.join(scrub_text(to_text(said)).split())[:400]}"
    wait = _retry_after(answer, text)
    return Fault(_kind(status, text.lower(), wait), message, wait)


def _kind(status: int, text: str, wait: float | None) -> Kind:
    if status == 402 or _NO_CREDIT.search(text) or (wait or 0) > MAX_RETRY_AFTER_S:
        return "quota"
    if status in (200, 403, 429) and _SPENT.search(text):
        return "quota"
    if (
        status == 401
        or "api_key_invalid" in text
        or (status == 403 and not re.search("moderat|flagged", text))
    ):
        return "key"
    if status == 429:
        return "throttled"
    return "rejected" if 400 <= status < 500 and status not in (408, 409) else "failing"


def _retry_after(answer: Answer, text: str) -> float | None:
    """From `Retry-After` (seconds or a date), OpenAI's `retry-after-ms` or Google's `retryDelay`."""
    if answer.status != 429 and answer.status < 500:
        return None
    delay = re.search(r'"retryDelay":\s*"([\d.]+)s"', text)
    header = answer.headers.get("retry-after", "")
    for value, unit in [(answer.headers.get("retry-after-ms"), 0.001), (header, 1), (delay and delay[1], 1)]:
        if value and re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value) * unit
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(header)
    return max(0.0, mktime_tz(date) - time.time()) if date else None
