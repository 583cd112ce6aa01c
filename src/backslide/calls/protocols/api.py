"""The interface of a provider's API, and the parts that most providers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from backslide.calls.protocols.reply import ModelReply, Payload
from backslide.calls.record import TokenCounts

PROBE = "Reply with OK."
PROBE_MESSAGES = [{"role": "user", "content": PROBE}]
PROBE_TOKENS = 16  # the least that the Responses API accepts
_DONE = "[DONE]"


@dataclass(frozen=True, slots=True)
class Endpoint:
    """The URL of a model call, taken apart."""

    url: str  # with no credentials and no query
    origin: str
    base: str  # what a client is given as its base URL
    api: "ProviderApi"
    provider: str | None  # LiteLLM's name for it, if the host is a well-known one
    model: str | None  # if the path names it
    query: tuple[tuple[str, str], ...]


class ProviderApi(ABC):
    """How one API's requests are recognised, and its replies read."""

    #: Patterns for the end of the URL's path. A group named `model` takes the model's name.
    paths: tuple[str, ...]
    #: A request has at least one of these fields.
    prompt_fields: tuple[str, ...]
    model_is_optional = False
    #: Streams give token counts only if the request has `stream_options.include_usage`.
    usage_on_request = False
    key_header: str | None = None  # None: the key is a bearer token
    default_headers: Mapping[str, str] = {}

    @abstractmethod
    def read_event(self, reply: ModelReply, event: Payload) -> None:
        """Add one event to the reply. It may raise on an event of an unexpected shape."""

    @abstractmethod
    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        """The smallest request that gets a reply. `like` has the parameters of a request known to work."""

    def read_reply(self, content: bytes) -> ModelReply:
        """Read a response's body, streamed or not. Never raises: one of an unexpected shape is not `whole`."""
        reply = ModelReply()
        try:
            for event in self.events(content):
                if event == _DONE:
                    reply.whole = reply.whole or bool(reply.text or reply.tool_calls)
                    continue
                reply.error = reply.error or event.get("error")
                reply.model = event.get("model") or reply.model
                reply.tier = event.get("service_tier") or reply.tier
                reply.add_usage(event.get("usage"))
                self.read_event(reply, event)
            reply.tokens = self.count_tokens(reply.usage)
            "".join([*reply.text, reply.model or "", reply.finish_reason or ""])  # raises unless all are text
        except (ValueError, TypeError, AttributeError, LookupError):
            return ModelReply(error=reply.error)
        reply.whole = reply.whole and not reply.error
        return reply

    def events(self, content: bytes) -> list[Any]:
        """Split a body that is one JSON value, server-sent events, or JSON lines."""
        if content.lstrip()[:1] not in (b"{", b"["):
            data = [line[5:].strip() for line in content.splitlines() if line.startswith(b"data:")]
            return [_DONE if item == b"[DONE]" else orjson.loads(item) for item in data if item]
        try:
            value = orjson.loads(content)
        except orjson.JSONDecodeError:
            return [orjson.loads(line) for line in content.splitlines() if line.strip()]
        return value if isinstance(value, list) else [value]

    def count_tokens(self, usage: Payload) -> TokenCounts:
        """Read usage under OpenAI's and Anthropic's names. Gateways mix the two in one reply."""
        sent = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        made = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
        read = count_of(usage, "cache_read_input_tokens")
        tokens = TokenCounts(
            input=count_of(usage, "prompt_tokens", "input_tokens"),
            output=count_of(usage, "completion_tokens", "output_tokens"),
            cached=read or count_of(sent, "cached_tokens") or count_of(usage, "prompt_cache_hit_tokens") or 0,
            reasoning=count_of(made, "reasoning_tokens", "thinking_tokens"),
            written=count_of(usage, "cache_creation_input_tokens") or 0,
            written_for_hour=count_of(usage.get("cache_creation") or {}, "ephemeral_1h_input_tokens") or 0,
        )
        if tokens.input is None:
            return TokenCounts(output=tokens.output)
        if "prompt_tokens" not in usage:  # Anthropic and Bedrock leave cached tokens out of the input
            tokens.input += (read or 0) + tokens.written
        tokens.written = tokens.written or count_of(sent, "cache_write_tokens") or 0
        with_reasoning = (tokens.output or 0) + (tokens.reasoning or 0)
        if tokens.reasoning and count_of(usage, "total_tokens") == tokens.input + with_reasoning:
            tokens.output = with_reasoning  # xAI leaves reasoning tokens out of the output
        return tokens


def count_of(usage: Payload, *names: str) -> int | None:
    """The first of these counts that is given."""
    return next((int(usage[name]) for name in names if usage.get(name) is not None), None)
