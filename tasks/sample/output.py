"""What a task gave for one sample, and the safe form of it that is stored."""

import copy
import dataclasses
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from backslide.calls.record import Call
from backslide.case import Case
from backslide.pool.base import Caller
from backslide.text.json import to_json, to_text

_FLAT = (str, int, float, bool, type(None))


@dataclass(slots=True)
class Answer:
    """`output_type` is text, json (the stored text gives the value back exactly) or object (it does not)."""

    output: str | None = None
    output_type: str | None = None
    latency_ms: float | None = None
    replies: str | None = None
    calls: list[Call] = dataclasses.field(default_factory=list)
    outcome: str | None = None  # Set where there is no output: task_error or provider_error.
    error: str | None = None

    def keep(self, value: Any) -> None:
        self.output = to_text(value)
        if type(value) is str:
            self.output_type = "text" if self.output == value else "object"
        else:
            self.output_type = (
                "json" if _is_plain(value, 0) and orjson.loads(self.output) == value else "object"
            )

    def value(self) -> Any:
        return orjson.loads(self.output or "") if self.output_type == "json" else self.output

    def dump(self) -> bytes:
        return to_json(self)

    @classmethod
    def replay(cls, stored: dict[str, Any]) -> "Answer":
        """From a stored result or a dump. Its model calls keep their cost, and bill nothing."""
        calls = [
            Call(**call | {"billed_usd": 0.0, "replayed": True, "waited_ms": 0.0, "retries": 0})
            for call in stored["calls"] or ()
            if call["role"] == "task"
        ]
        failed = stored["outcome"] in ("task_error", "provider_error")
        fields = [stored[name] for name in ("output", "output_type", "latency_ms", "replies")]
        return cls(*fields, calls=calls, outcome=stored["outcome"] if failed else None, error=stored["error"])  # type: ignore[misc]


def own_copy(value: Any) -> Any:
    """Inputs that a task may change, such as a list of messages, without reaching the case's other samples."""
    kind = type(value)
    if kind in _FLAT:
        return value
    if kind is dict:
        return {key: item if type(item) is str else own_copy(item) for key, item in value.items()}
    if kind in (list, set, tuple):
        return kind(map(own_copy, value))
    if hasattr(value, "model_copy") or dataclasses.is_dataclass(value):
        try:
            return copy.deepcopy(value)
        except TypeError:  # It holds a lock or a connection, which is meant to be shared.
            return value
    return value


def share_cost(calls: list[Call], usd: float) -> None:
    """Spread the cost that a task reports over its calls, by their tokens, where their price is unknown."""
    answered = [call for call in calls if call.role == "task" and call.error is None]
    tokens = [(call.input_tokens or 0) + (call.output_tokens or 0) or 1 for call in answered]
    for call, count in zip(answered, tokens, strict=True):
        call.cost_usd = usd * count / sum(tokens)
        call.billed_usd = 0.0 if call.replayed else call.cost_usd


def own_case(case: Case) -> Case:
    """For graders, which may change it too."""
    inputs, expect, metadata = own_copy(case.inputs), own_copy(case.expect), own_copy(case.metadata)
    return Case(
        case.id, case.category, inputs, expect, case.difficulty, metadata, case.holdout, case.must_pass
    )


async def gathered(stream: Iterator[Any] | AsyncIterator[Any], call: Caller) -> Any:
    """A streamed answer as a whole: pieces of text are joined."""

    async def drain() -> list[Any]:
        return [piece async for piece in stream]  # type: ignore[union-attr]

    pieces = await (call(list, stream) if isinstance(stream, Iterator) else call(drain))
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def _is_plain(value: Any, depth: int) -> bool:
    kind = type(value)
    if kind is dict and depth < 100:
        return all(type(key) is str and _is_plain(item, depth + 1) for key, item in value.items())
    if kind is list and depth < 100:
        return all(_is_plain(item, depth + 1) for item in value)
    return kind in _FLAT
