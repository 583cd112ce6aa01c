"""What a model's reply says, in terms that all providers share."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import orjson

from backslide.calls.record import Call, TokenCounts
from backslide.text.json import to_json

#: An object of a provider's JSON, in that provider's shape.
Payload = dict[str, Any]


@dataclass(slots=True)
class ToolUse:
    """A tool that the model asks for. Streamed `arguments` are JSON text that grows with each event."""

    name: str = ""
    arguments: Any = ""


@dataclass(slots=True)
class ModelReply:
    """Built up from the reply's events. A reply that is not streamed is a single event."""

    whole: bool = False  # It reached its proper end, with no error.
    error: Any = None  # as the provider put it, under HTTP 200
    model: str | None = None
    text: list[str] = field(default_factory=list)
    tool_calls: dict[int, ToolUse] = field(default_factory=dict)  # by position in the reply
    finish_reason: str | None = None
    usage: Payload = field(default_factory=dict)
    tier: str | None = None  # the service tier, which changes the price
    tokens: TokenCounts = field(default_factory=TokenCounts)

    def add_usage(self, usage: Payload | None) -> None:
        """A stream may give its counts in several events. Later ones replace earlier ones."""
        if usage:
            self.usage.update(item for item in usage.items() if item[1] is not None)

    def fill(self, call: Call) -> None:
        """Copy the reply into the call's record."""
        call.served_model, call.finish_reason = self.model, self.finish_reason
        call.reply = "".join(self.text) if self.text or self.finish_reason else None
        if self.tool_calls:
            for tool in self.tool_calls.values():
                if isinstance(tool.arguments, str):
                    with contextlib.suppress(orjson.JSONDecodeError):
                        tool.arguments = orjson.loads(tool.arguments or "{}")
            call.tool_calls = to_json(list(self.tool_calls.values())).decode()
        self.tokens.fill(call)
