"""One model call, as graders read it and as the `calls` view shows it."""

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    """On whose behalf a call was made."""

    TASK = "task"
    JUDGE = "judge"
    USER = "user"  # a conversation's simulated user
    VERSION_CHECK = "version_check"


@dataclass(slots=True)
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
    prompt: str | None = None  # JSON: a list of {"role", "content"}, the system prompt included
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


@dataclass(slots=True)
class TokenCounts:
    """A call's tokens, split in the ways that providers price them."""

    input: int | None = None  # includes those read from and written to the provider's cache
    output: int | None = None  # includes the reasoning ones
    cached: int | None = None
    reasoning: int | None = None
    written: int = 0  # to the provider's cache
    written_for_hour: int = 0  # part of `written`

    def fill(self, call: Call) -> None:
        call.input_tokens, call.output_tokens = self.input, self.output
        call.cached_tokens, call.reasoning_tokens = self.cached, self.reasoning
