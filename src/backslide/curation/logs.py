"""Production logs and traces as turns: what a user asked, and what the application answered."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from backslide.cases.problems import Place, Problems
from backslide.cases.readers.files import READERS, read_file
from backslide.cases.readers.json import read_jsonl
from backslide.cases.source import Source, plain_name
from backslide.curation.complaints import rated_low
from backslide.curation.log_entries import Fields, entries, first, is_envelope, parsed
from backslide.curation.log_messages import NOT_LOGGED, LoggedMessage, messages_in

# Where each kind of log keeps things, as paths in a flattened entry. The first that is there counts.
_REQUESTS = (
    "gen_ai.input.messages", "llm.input_messages", "messages", "request.messages", "request.body.messages",
    "body.messages", "request_body.messages", "proxy_server_request.messages",
    "proxy_server_request.body.messages", "kwargs.messages", "input.messages", "gen_ai.prompt",
    "ai.prompt.messages", "request.input", "body.input", "request.prompt", "request.contents", "input.value",
    "langfuse.observation.input", "langfuse.trace.input", "traceloop.entity.input", "inputs", "input", "prompt",
)  # fmt: skip
_TICKETS = (
    "question", "query", "user_message", "customer_message", "description", "ticket_description", "body",
    "message", "text", "content", "subject",
)  # fmt: skip
_REPLIES = (
    "gen_ai.output.messages", "llm.output_messages", "gen_ai.completion", "ai.response.text",
    "response.choices", "response.body.choices", "choices", "response_body.choices", "response.output",
    "response.content", "response", "output.value", "langfuse.observation.output", "langfuse.trace.output",
    "traceloop.entity.output", "outputs", "output", "completion", "answer", "reply", "agent_reply",
    "agent_response", "resolution",
)  # fmt: skip
_TIMES = (
    "starttime", "starttimeunixnano", "start_time_unix_nano", "start_time", "timeunixnano", "timestamp",
    "observedtimeunixnano", "created_at", "created", "response.created", "date", "time", "@timestamp",
)  # fmt: skip
_IDS = ("id", "request_id", "ticket_id", "custom_id", "spanid", "span_id", "context.span_id", "response.id")
_TRACES = ("trace_id", "traceid", "context.trace_id")
_PARENTS = (
    "parent_id", "parentspanid", "parent_span_id", "parent_run_id", "parentobservationid",
    "parent_observation_id", "references",
)  # fmt: skip
_SESSIONS = (
    "gen_ai.conversation.id", "session.id", "sessionid", "conversation_id", "thread_id", "metadata.session_id",
    "extra.metadata.thread_id", "extra.metadata.session_id", "extra.metadata.conversation_id",
)  # fmt: skip
_KINDS = (
    "openinference.span.kind",
    "span_kind",
    "run_type",
    "langfuse.observation.type",
    "gen_ai.operation.name",
)
# Steps whose input comes from the application or the model, and not from its user.
_INNER_STEP = re.compile("tool|retriev|embedding|rerank|parser|prompt|guardrail|evaluator", re.IGNORECASE)
_KNOWN = {*_REQUESTS, *_TICKETS, *_REPLIES, *_TIMES, *_IDS, *_TRACES, "request", "attributes"}
_REDACTED = ("redacted-by-litellm", NOT_LOGGED)


@dataclass(frozen=True, slots=True)
class LoggedTurn:
    """A logged request and its answer. `messages` end with the user's turn, and omit the system prompt."""

    messages: list[LoggedMessage]
    answer: str | None
    source: str
    log_id: str | None
    time: str  # in ISO form, where the log's could be read
    session: str | None
    rated_low: bool
    #: The entry's plain values, by dotted name.
    fields: Fields

    @property
    def date(self) -> str | None:
        return self.time[:10] if re.match(r"\d{4}-\d\d-\d\d", self.time) else self.time[:40] or None

    def field(self, name: str) -> Any:
        """Look up a field by its dotted path, or by the end of that path."""
        name = plain_name(name)
        ends = (value for key, value in self.fields.items() if key.endswith(f".{name}"))
        return self.fields[name] if name in self.fields else next(ends, None)


@dataclass(slots=True)
class _Trace:
    roots: list[LoggedTurn] = field(default_factory=list)
    children: list[LoggedTurn] = field(default_factory=list)
    without_text: Place | None = None  # a model call whose messages were not recorded

    def turns(self) -> Iterator[LoggedTurn]:
        """What the user sent to the application or, if that was not recorded, what it sent to models.

        A model call with the same question may add the history and the images.
        """
        by_question = {child.messages[-1].text: child for child in self.children}
        for root in self.roots:
            call = by_question.get(root.messages[-1].text, root)
            fuller = max(root.messages, call.messages, key=lambda all_: sum(1 + len(it.media) for it in all_))
            yield replace(
                root, messages=fuller, answer=root.answer or call.answer, fields=call.fields | root.fields
            )
        if not self.roots:
            yield from self.children


def read_log(path: Path, problems: Problems, text_field: str | None = None) -> Iterator[LoggedTurn]:
    """Yield a log's turns. A record with no user message is a problem, unless it is an unrelated span."""
    named = plain_name(text_field) if text_field else None

    def role(column: str) -> str | None:
        name = plain_name(column)
        return (
            "metadata" if name in _KNOWN or name == named or (is_envelope(name) and name != "data") else None
        )

    source = Source(path.name, path, problems, role)
    traces: dict[str, _Trace] = {}
    for place, fields in entries(read_file(source, READERS.get(path.suffix.lower(), read_jsonl))):
        trace_id = first(fields, *_TRACES)
        is_span = bool(trace_id or first(fields, *_KINDS) or "attributes" in fields)
        if is_span and _INNER_STEP.search(str(first(fields, *_KINDS, "type"))):
            continue
        turn = _turn(fields, source.where(place), named, is_span)
        if turn and not trace_id:
            yield turn
        elif turn or is_span:
            trace = traces.setdefault(str(trace_id), _Trace())
            if turn:
                (trace.children if _has_parent(fields) else trace.roots).append(turn)
            elif any(name.startswith(("gen_ai.", "llm.", "input", "messages")) for name in fields):
                trace.without_text = place
        else:
            source.problem(place, "no user's message was logged. Name its field with --text.")
    for trace in traces.values():
        yield from trace.turns()
        if trace.without_text is not None and not (trace.roots or trace.children):
            fix = "Turn on the tracer's capture of message content, or name the message's field with --text."
            source.problem(trace.without_text, f"the trace holds no user's message. {fix}")


def _turn(fields: Fields, source: str, text_field: str | None, is_span: bool) -> LoggedTurn | None:
    def said(names: tuple[str, ...], role: str) -> list[LoggedMessage]:
        values = (fields[name] for name in names if name in fields and not _is_garbled(name, fields[name]))
        found = (_traced(value, role) if is_span else messages_in(value, role) for value in values)
        return next(filter(None, found), [])

    is_telemetry = "attributes" in fields or "spanid" in fields  # Its `body` or `message` is a line of a log.
    messages = said(
        (text_field,) if text_field else _REQUESTS if is_telemetry else _REQUESTS + _TICKETS, "user"
    )
    asked = max((n for n, message in enumerate(messages) if message.role == "user"), default=None)
    if asked is None or messages[asked].text.strip() in _REDACTED:
        return None
    replies = said(_REPLIES, "assistant")
    if any(reply.role == "user" for reply in replies):  # An agent's output repeats the history.
        replies = replies[-1:]
    answers = (each.text for each in (*replies, *messages[:asked:-1]) if each.role == "assistant")
    # In LangSmith, `session_id` is the project.
    session = first(fields, *_SESSIONS) or (None if "run_type" in fields else fields.get("session_id"))
    log_id = first(fields, *_IDS)
    return LoggedTurn(
        messages=[each for each in messages[: asked + 1] if each.text not in _REDACTED],
        answer=next(filter(None, answers), None),
        source=source,
        log_id=str(log_id) if log_id else None,
        time=next(filter(None, (_time(fields.get(name)) for name in _TIMES)), ""),
        session=str(session) if session else None,
        rated_low=rated_low(fields),
        fields={name: value for name, value in fields.items() if not isinstance(value, dict)},
    )


def _has_parent(fields: Fields) -> bool:
    """Some exports give a root a parent id of zeros."""
    return bool(str(first(fields, *_PARENTS) or "").strip("0"))


def _is_garbled(name: str, value: Any) -> bool:
    """Whether a list of messages is text that is not JSON: cut short, or as pandas prints a list into a CSV."""
    return name.endswith("messages") and isinstance(parsed(value), str) and value.startswith("[{")


def _traced(value: Any, role: str) -> list[LoggedMessage]:
    """Read a span's input or output, which is often JSON text. An object of one text is that text."""
    content = parsed(value)
    if found := messages_in(content, role):
        return found
    if isinstance(content, dict):
        content = content.get("kwargs") or content
    only = list(content.values()) if isinstance(content, dict) else []
    return messages_in(only, role) if len(only) == 1 and isinstance(only[0], str) else []


def _time(value: Any) -> str:
    """Turn a count of seconds, or of their thousandths down to nanoseconds, into ISO text. Other text stays."""
    text = "" if value is None or isinstance(value, dict | list) else str(value).strip()
    if count := re.fullmatch(r"(\d{10})((?:\d{3}){0,3})(?:\.(\d*))?", text):
        return f"{datetime.fromtimestamp(int(count[1]), UTC):%Y-%m-%dT%H:%M:%S}.{count[2]}{count[3] or ''}"
    return text
