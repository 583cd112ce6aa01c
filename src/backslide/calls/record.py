"""One model call, as graders read it and as the `calls` view shows it."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from backslide.text.json import from_json, to_json


class Role(StrEnum):
    """On whose behalf a call was made."""

    TASK = "task"
    JUDGE = "judge"
    USER = "user"  # a conversation's simulated user
    VERSION_CHECK = "version_check"


class _JoinedMessages:
    """`Call.prompt`, which is made from `Call.messages` when it is read and split into them when it is set."""

    def __get__(self, call: "Call | None", owner: type) -> Any:
        if call is None:
            return ...  # the field's default, which leaves `messages` as it was given
        return None if call.messages is None else f"[{','.join(call.messages)}]"

    def __set__(self, call: "Call", prompt: Any) -> None:
        if prompt is not ... and prompt != call.prompt:
            call.messages = (
                None if prompt is None else tuple(to_json(each).decode() for each in from_json(prompt))
            )


@dataclass
class Call:
    """A request, its reply and its cost. A count or a cost of None is unknown, never zero."""

    role: Role = Role.TASK
    grader: str | None = None
    endpoint: str | None = None
    model: str | None = None
    served_model: str | None = None
    prompt_hash: str | None = None
    input_hash: str | None = None
    tools_hash: str | None = None
    params_hash: str | None = None
    #: The JSON of each message of the prompt. A sample's calls share the strings that they have in common.
    messages: tuple[str, ...] | None = field(default=None, repr=False)
    #: JSON: a list of {"role", "content"}, the system prompt included.
    prompt: _JoinedMessages = _JoinedMessages()
    tools: str | None = None  # JSON
    params: str | None = None  # JSON
    reply: str | None = None  # the reply's text
    tool_calls: str | None = None  # JSON: a list of {"name", "arguments"}
    finish_reason: str | None = None
    input_tokens: int | None = None  # cached ones included
    cached_tokens: int | None = None
    output_tokens: int | None = None  # reasoning ones included
    reasoning_tokens: int | None = None
    cost_usd: float | None = None  # what the reply cost when it was drawn
    billed_usd: float | None = None  # what this run paid for it
    latency_ms: float | None = None  # of the original draw, without waits
    waited_ms: float = 0.0
    retries: int = 0
    replayed: bool = False
    recording: str | None = None  # names one draw: its replays share it, and no other draw does
    not_kept: str | None = None  # why the reply cannot be replayed
    error: str | None = None
    probe: str | None = None  # the kind of probe that changed the request
    unpriced: str | None = None  # why the cost is unknown, and how to give the price
    reply_id: str | None = None  # the provider's, where a later request can name it
    tool_call_ids: str | None = None  # JSON: one for each of `tool_calls`, null where it has none
    hosted_calls: str | None = None  # JSON: the tools that the provider ran itself, with their results


class Unit(StrEnum):
    """What providers charge for besides text tokens. A hosted tool that is not listed goes by its own name."""

    AUDIO_INPUT_TOKEN = auto()  # Each kind of token is also part of the call's input or output.
    CACHED_AUDIO_TOKEN = auto()
    IMAGE_INPUT_TOKEN = auto()
    VIDEO_INPUT_TOKEN = auto()
    AUDIO_OUTPUT_TOKEN = auto()
    IMAGE_OUTPUT_TOKEN = auto()
    CACHE_WRITE_TOKEN = auto()
    SECOND = auto()  # of audio
    CHARACTER = auto()
    IMAGE = auto()
    PAGE = auto()
    QUERY = auto()
    WEB_SEARCH = auto()
    CALL = auto()  # for a call that reports no measure at all


@dataclass(slots=True)
class TokenCounts:
    """A call's tokens and whatever else it is charged for, split in the ways that providers price them."""

    input: int | None = None  # includes those read from and written to the provider's cache
    output: int | None = None  # includes the reasoning ones
    cached: int | None = None
    reasoning: int | None = None
    written: int = 0  # to the provider's cache
    written_for_hour: int = 0  # part of `written`
    written_for_12_hours: int = 0  # likewise
    other: dict[str, float] = field(default_factory=dict)  # amounts by `Unit`, or by a hosted tool's name
    premiums: tuple[str, ...] = ()  # ways of serving that multiply the price, such as "fast"
    stated_usd: float | None = None  # what the provider says that it charged

    def add(self, more: "TokenCounts") -> None:
        """Count the text tokens of another part of the same call."""
        if self.input is not None and self.output is not None:
            self.input += more.input or 0
            self.output += more.output or 0
            self.cached = (self.cached or 0) + (more.cached or 0)
            self.written += more.written
            self.written_for_hour += more.written_for_hour

    def fill(self, call: Call) -> None:
        call.input_tokens, call.output_tokens = self.input, self.output
        call.cached_tokens, call.reasoning_tokens = self.cached, self.reasoning
