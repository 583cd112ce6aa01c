"""OpenAI's chat, completions and embeddings APIs, which most other providers and local servers also offer."""

import orjson

from backslide.calls.protocols.api import PROBE, PROBE_MESSAGES, PROBE_TOKENS, Endpoint, ProviderApi
from backslide.calls.protocols.reply import ModelReply, Payload, ToolUse
from backslide.calls.record import TokenCounts


class ChatApi(ProviderApi):
    paths = ("/chat/completions",)
    prompt_fields = ("messages",)
    model_is_optional = True  # A local server may have only one.
    usage_on_request = True

    def read_event(self, reply: ModelReply, event: Payload) -> None:
        for choice in event.get("choices") or ():
            if choice.get("error") or choice.get("finish_reason") == "error":
                reply.error = choice.get("error") or "the reply ended in an error"
            if choice.get("index"):  # Only the first choice is read.
                continue
            message = choice.get("message") or choice.get("delta") or {}
            if text := message.get("content") or message.get("refusal") or choice.get("text"):
                reply.text += [text] if isinstance(text, str) else [part.get("text", "") for part in text]
            for position, part in enumerate(message.get("tool_calls") or ()):
                function = part.get("function") or part.get("custom") or {}
                index = part.get("index", position) if "delta" in choice else position
                tool = reply.tool_calls.setdefault(index, ToolUse())
                tool.name = function.get("name") or tool.name
                arguments = function.get("arguments") or function.get("input") or ""
                tool.arguments = tool.arguments + arguments if isinstance(arguments, str) else arguments
            reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
            reply.whole = reply.whole or bool(reply.finish_reason or choice.get("message"))

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        newer = endpoint.provider in ("openai", "azure") or "max_completion_tokens" in like
        return {"messages": PROBE_MESSAGES, "max_completion_tokens" if newer else "max_tokens": PROBE_TOKENS}


class CompletionsApi(ChatApi):
    paths = ("/completions",)
    prompt_fields = ("prompt",)
    model_is_optional = False

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        return {"prompt": PROBE, "max_tokens": 1}


class EmbeddingsApi(ProviderApi):
    paths = ("/embeddings",)
    prompt_fields = ("input",)

    def read_event(self, reply: ModelReply, event: Payload) -> None:
        reply.whole = bool(event.get("data") or event.get("embedding") or event.get("embeddings"))

    def count_tokens(self, usage: Payload) -> TokenCounts:
        """Some providers give only a total, all of which is input."""
        return super().count_tokens(
            {"input_tokens": usage.get("total_tokens"), **usage, "completion_tokens": 0}
        )

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        return {"input": [PROBE]}


def without_usage(lines: bytes) -> bytes:
    """Drop the event that only gives usage from a stream. Code that reads `choices[0]` would fail on it."""
    if b'"prompt_tokens"' not in lines:
        return lines
    return b"".join(line for line in lines.splitlines(keepends=True) if not _only_usage(line))


def _only_usage(line: bytes) -> bool:
    try:
        event = orjson.loads(line.removeprefix(b"data:"))
    except orjson.JSONDecodeError:
        return False
    return isinstance(event, dict) and bool(event.get("usage")) and not event.get("choices")
