"""A sample's calls and steps as the columns of its row, and back.

Every call of an agent repeats the conversation so far. So a row has each distinct message and tool schema once,
in `texts`, and `requests` says which of them each call sent. A step points to the message or the reply that has
its text. Places count from 1, as in SQL, where `raw.calls` and `raw.steps` put the parts together again.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from backslide.calls.record import Call
from backslide.steps import Step, StepKind
from backslide.text.json import from_json, to_json

Columns = Mapping[str, Any]


def to_columns(calls: Sequence[Call], steps: Sequence[Step]) -> dict[str, Any]:
    """The columns `calls`, `texts`, `requests` and `steps`."""
    places: dict[str, int] = {}
    requests, rows = [], []
    for call in calls:
        row = vars(call).copy()
        messages, tools = row.pop("messages"), row.pop("tools")
        sent = [places.setdefault(text, len(places) + 1) for text in messages or ()]
        requests.append(
            {
                "prompt": None if messages is None else _spans(sent),
                "tools": None if tools is None else places.setdefault(tools, len(places) + 1),
            }
        )
        rows.append(row)
    in_messages = {_content(text): place for text, place in places.items()} if steps else {}
    in_replies = {call.reply: place for place, call in enumerate(calls, 1)}
    return {
        "calls": rows,
        "texts": list(places),
        "requests": requests,
        "steps": [_step_row(step, in_messages, in_replies) for step in steps],
    }


def read_calls(row: Columns) -> list[Call]:
    """The calls of a row that has the columns `calls`, `texts` and `requests`. Older rows have only the first."""
    calls = [Call(**call) for call in row.get("calls") or ()]
    texts = row.get("texts") or ()
    for call, request in zip(calls, row.get("requests") or (), strict=False):
        if request["prompt"] is not None:
            call.messages = tuple(
                text for first, last in request["prompt"] for text in texts[first - 1 : last]
            )
        if request["tools"] is not None:
            call.tools = texts[request["tools"] - 1]
    return calls


def read_steps(row: Columns) -> list[Step]:
    """The steps of a row that also has the column `steps`. Rows from before steps were stored have none."""
    steps = []
    for stored in row.get("steps") or ():
        kind, text = StepKind(stored["kind"]), stored.get("text")
        if stored.get("in_message"):
            text = _content(row["texts"][stored["in_message"] - 1])
        elif stored.get("in_reply"):
            text = row["calls"][stored["in_reply"] - 1]["reply"]
        if kind is StepKind.TOOL:
            arguments = from_json(stored["arguments"])
            steps.append(
                Step(kind, None, stored["name"], arguments, text, stored["is_error"], stored["turn"])
            )
        else:
            steps.append(Step(kind, text, turn=stored["turn"]))
    return steps


def _step_row(
    step: Step, in_messages: Mapping[str | None, int], in_replies: Mapping[str | None, int]
) -> Columns:
    """A tool step's result is stored as its text."""
    row: dict[str, Any] = {"kind": step.kind, "turn": step.turn}
    text = step.text
    if step.kind is StepKind.TOOL:
        row.update(name=step.name, arguments=to_json(step.arguments).decode(), is_error=step.is_error)
        text = step.result
    if text and text in in_replies:
        row["in_reply"] = in_replies[text]
    elif text and text in in_messages:
        row["in_message"] = in_messages[text]
    else:
        row["text"] = text
    return row


def _content(message: str) -> str | None:
    """A message's content, if that is plain text."""
    with suppress(orjson.JSONDecodeError, AttributeError):
        content = orjson.loads(message).get("content") if message.startswith("{") else None
        return content if isinstance(content, str) else None
    return None


def _spans(places: Iterable[int]) -> list[list[int]]:
    """Shorten 1, 2, 3, 7 to [1, 3], [7, 7]."""
    spans: list[list[int]] = []
    for place in places:
        if spans and spans[-1][1] == place - 1:
            spans[-1][1] = place
        else:
            spans.append([place, place])
    return spans
