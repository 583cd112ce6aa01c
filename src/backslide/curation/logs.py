"""Production logs as exchanges: what a user asked, and what the application answered."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from backslide.cases.problems import Problems
from backslide.cases.readers.files import READERS, read_file
from backslide.cases.readers.json import parse_json, read_jsonl
from backslide.cases.source import Source, plain_name

LoggedMessage = dict[str, Any]

# Where each kind of log keeps things, as paths in a flattened record. The first that is there counts.
_REQUESTS = (
    "gen_ai.input.messages", "messages", "request.messages", "request.body.messages", "body.messages",
    "request_body.messages", "proxy_server_request.messages", "proxy_server_request.body.messages",
    "kwargs.messages", "input.messages", "gen_ai.prompt", "request.input", "body.input", "request.prompt",
    "input", "prompt", "question", "query", "user_message", "customer_message", "description",
    "ticket_description", "body", "message", "text", "content", "subject",
)  # fmt: skip
_REPLIES = (
    "gen_ai.output.messages", "gen_ai.completion", "response.choices", "response.body.choices", "choices",
    "response_body.choices", "response.output", "response.content", "response", "output", "completion",
    "answer", "reply", "agent_reply", "agent_response", "resolution",
)  # fmt: skip
_DATES = (
    "starttime", "starttimeunixnano", "start_time", "timestamp", "created_at", "created", "response.created",
    "date", "time", "@timestamp",
)  # fmt: skip
_IDS = ("id", "request_id", "ticket_id", "custom_id", "spanid", "context.span_id", "response.id")
_WRAPPERS = ("resourceSpans", "scopeSpans", "spans", "tickets", "results", "logs")
_JSON_CELLS = {*_REQUESTS[:2], *_REPLIES[:2], "gen_ai.prompt", "request", "response", "request_body",
               "response_body", "proxy_server_request", "metadata"}  # fmt: skip
_KNOWN = {*_REQUESTS, *_REPLIES, *_DATES, *_IDS, *map(plain_name, _WRAPPERS), "request", "attributes"}
_NUMBERED = re.compile(r"(gen_ai\.(?:prompt|completion))\.(\d{1,6})\.(role|content)")
_REDACTED = "redacted-by-litellm"

_RATING = re.compile(
    r"(?:^|[._])(?:feedback|rating|csat|satisfaction|thumbs|sentiment|stars|helpful)(?:[._]|$)"
)
_LOW = {"bad", "negative", "down", "thumbs_down", "thumbsdown", "dislike", "unhelpful", "false", "no", "-1"}
_COMPLAINT = re.compile(
    r"\b(?:complain\w*|unacceptable|useless|terrible|ridiculous|frustrat\w+|disappoint\w+|"
    r"(?:that|this|you|answer)(?: is|['’]s| was| are|['’]re) (?:wrong|incorrect|not (?:right|true|helpful))|"
    r"not what i asked|(?:speak|talk) to (?:a|your) (?:human|person|manager))\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class LoggedTurn:
    """A logged request and its answer. `messages` end with the user's turn, and omit the system prompt."""

    messages: list[LoggedMessage]
    answer: str | None
    source: str
    log_id: str | None
    date: str | None
    complaint: bool
    #: The whole record, flattened to dotted names.
    fields: dict[str, Any]

    @property
    def question(self) -> str:
        return text_of(self.messages[-1]["content"])

    def field(self, name: str) -> Any:
        """Look up a field by its dotted path, or by the end of that path."""
        name = plain_name(name)
        ends = (value for key, value in self.fields.items() if key.endswith(f".{name}"))
        return self.fields[name] if name in self.fields else next(ends, None)


def read_log(path: Path, problems: Problems, text_field: str | None = None) -> Iterator[LoggedTurn]:
    """Yield a log's turns. A record with no user message is a problem, unless it is an unrelated span."""
    named = plain_name(text_field) if text_field else None
    source = Source(path.name, path, problems, lambda column: _role(column, named))
    for place, record in read_file(source, READERS.get(path.suffix.lower(), read_jsonl)):
        for entry in _unwrapped(record):
            fields = _flattened(entry)
            wanted = [named] if named else _REQUESTS
            turns = next(filter(None, (_turns(fields.get(name), "user") for name in wanted)), [])
            asked = max((n for n, turn in enumerate(turns) if turn["role"] == "user"), default=None)
            question = "" if asked is None else text_of(turns[asked]["content"])
            if asked is None or question.strip() in ("", _REDACTED):
                if "attributes" not in fields or any(name.startswith("gen_ai.") for name in fields):
                    source.problem(place, "no user's message was logged. Name its field with --text.")
                continue
            replies = next(filter(None, (_turns(fields.get(name), "assistant") for name in _REPLIES)), [])
            said = (
                text_of(turn["content"])
                for turn in (*replies, *turns[:asked:-1])
                if turn["role"] == "assistant"
            )
            log_id = next((str(fields[name]) for name in _IDS if fields.get(name)), None)
            yield LoggedTurn(
                messages=turns[: asked + 1],
                answer=next(filter(None, said), None),
                source=source.where(place),
                log_id=log_id,
                date=next(filter(None, (_date(fields.get(name)) for name in _DATES)), None),
                complaint=_rated_low(fields) or bool(_COMPLAINT.search(question)),
                fields=fields,
            )


def text_of(content: Any) -> str:
    """The text of a message's content, which may be a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if isinstance(content, dict):
        is_text = "text" in str(content.get("type", "text"))
        return text_of(content.get("text") or content.get("content")) if is_text else ""
    return content if isinstance(content, str) else ""


def _role(column: str, text_field: str | None) -> str | None:
    return "metadata" if plain_name(column) in _KNOWN or plain_name(column) == text_field else None


def _unwrapped(record: Any) -> Iterator[Any]:
    if isinstance(record, dict):
        for name in _WRAPPERS:
            if isinstance(record.get(name), list) and not record.keys() & {*_REQUESTS, "request"}:
                for entry in record[name]:
                    yield from _unwrapped(entry)
                return
    yield record


def _flattened(record: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    numbered: dict[str, dict[int, LoggedMessage]] = {}

    def add(name: str, value: Any, depth: int) -> None:
        if name in _JSON_CELLS and isinstance(value, str) and value.startswith(("[", "{")):
            with suppress(ValueError):
                value = parse_json(value)
        if name == "attributes" and isinstance(value, list):
            value = _otlp({"kvlistValue": {"values": value}})
        fields.setdefault(name, value)
        if match := _NUMBERED.fullmatch(name):
            numbered.setdefault(match[1], {}).setdefault(int(match[2]), {})[match[3]] = value
        if isinstance(value, dict) and depth < 5:
            prefix = "" if name in ("", "attributes") else f"{name}."
            for key, item in value.items():
                add(prefix + plain_name(str(key)), item, depth + 1)

    add("", record, 0)
    return fields | {name: [turns[n] for n in sorted(turns)] for name, turns in numbered.items()}


def _otlp(value: Any) -> Any:
    """Unwrap a value of OTLP's JSON, which nests each one under the name of its type."""
    if not isinstance(value, dict) or not value:
        return None
    kind, inner = next(iter(value.items()))
    items = (
        [item for item in inner.get("values") or [] if isinstance(item, dict)]
        if isinstance(inner, dict)
        else []
    )
    if kind == "kvlistValue":
        return {item.get("key"): _otlp(item.get("value")) for item in items}
    return list(map(_otlp, items)) if kind == "arrayValue" else inner


def _turns(value: Any, role: str) -> list[LoggedMessage]:
    """Keep what the user and the assistant said, and drop tool calls and their results."""
    turns = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and isinstance(item.get("message"), dict):
            item = item["message"]
        is_message = isinstance(item, dict) and "role" in item
        content = text_of(item.get("content") or item.get("parts") if is_message else item)
        speaker = item["role"] if is_message else role
        if content.strip() and speaker in ("user", "assistant"):
            turns.append({"role": speaker, "content": content})
    return turns


def _date(value: Any) -> str | None:
    """An ISO day, from ISO text or from seconds, milliseconds or nanoseconds. Other text stays as it is."""
    text = "" if value is None or isinstance(value, dict | list) else str(value).strip()
    if seconds := re.fullmatch(r"(\d{10})(?:\d{3}){0,3}(?:\.\d*)?", text):
        return datetime.fromtimestamp(int(seconds[1]), UTC).date().isoformat()
    return text[:10] if re.match(r"\d{4}-\d\d-\d\d", text) else text[:40] or None


def _rated_low(fields: dict[str, Any]) -> bool:
    """One or two stars, or a thumb down. Where the name suggests no stars, 1 is a thumb up."""
    for name, value in fields.items():
        if name.endswith("complaint") and str(value).lower() in ("true", "yes", "1"):
            return True
        if _RATING.search(name) and not isinstance(value, dict | list):
            word = plain_name(str(value)).removesuffix(".0")
            stars = re.search("rating|csat|satisfaction|stars", name)
            if word in _LOW or word == "0" or (stars and word in ("1", "2")):
                return True
    return False
