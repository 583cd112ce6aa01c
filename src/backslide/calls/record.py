"""One model call, as graders read it and as the `calls` view shows it."""

from dataclasses import dataclass


@dataclass(slots=True)
class Call:
    """None means unknown, never zero."""

    role: str = "task"  # task, judge, or version_check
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
