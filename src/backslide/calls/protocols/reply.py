"""What a reply says, in any of the protocols, streamed or not."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson

from backslide.calls.record import Call, TokenCounts
from backslide.text.json import to_json

Event = dict[str, Any]


Tokens = TokenCounts


@dataclass(slots=True)
class Reading:
    whole: bool = False
    error: Any = None  # as the provider put it, under HTTP 200
    model: str | None = None
    text: list[str] = field(default_factory=list)
    tool_calls: dict[Any, dict[str, Any]] = field(default_factory=dict)
    finish_reason: str | None = None
    usage: Event = field(default_factory=dict)
    tier: str | None = None
    tokens: Tokens = field(default_factory=Tokens)

    def fill(self, call: Call) -> None:
        call.served_model, call.finish_reason = self.model, self.finish_reason
        call.reply = "".join(self.text) if self.text or self.finish_reason else None
        if self.tool_calls:
            for tool_call in self.tool_calls.values():
                if isinstance(tool_call["arguments"], str):
                    with contextlib.suppress(orjson.JSONDecodeError):
                        tool_call["arguments"] = orjson.loads(tool_call["arguments"] or "{}")
            call.tool_calls = to_json(list(self.tool_calls.values())).decode()
        call.input_tokens, call.output_tokens = self.tokens.input, self.tokens.output
        call.cached_tokens, call.reasoning_tokens = self.tokens.cached, self.tokens.reasoning


def read_reply(protocol: str, content: bytes) -> Reading:
    """Never raises: a reply of an unexpected shape is not `whole`."""
    reading = Reading()
    try:
        for event in _events(content):
            if event == "[DONE]":
                reading.whole = reading.whole or bool(reading.text or reading.tool_calls)
                continue
            reading.error = reading.error or event.get("error")
            reading.model = event.get("model") or event.get("modelVersion") or reading.model
            reading.tier = event.get("service_tier") or reading.tier
            _add_usage(reading, event.get("usage") or event.get("usageMetadata"))
            _READERS[protocol](reading, event)
        reading.tokens = _tokens(reading.usage, embedding="embeddings" in protocol)
        "".join([*reading.text, reading.model or "", reading.finish_reason or ""])
    except (ValueError, TypeError, AttributeError, LookupError):
        return Reading(error=reading.error)
    reading.whole = reading.whole and not reading.error
    return reading


def without_usage(lines: bytes) -> bytes:
    """Drop the event that only gives usage, which code that reads `choices[0]` does not expect."""
    if b'"prompt_tokens"' not in lines:
        return lines
    return b"".join(line for line in lines.splitlines(keepends=True) if not _only_usage(line))


def _only_usage(line: bytes) -> bool:
    try:
        event = orjson.loads(line.removeprefix(b"data:"))
    except orjson.JSONDecodeError:
        return False
    return isinstance(event, dict) and bool(event.get("usage")) and not event.get("choices")


def _events(content: bytes) -> list[Any]:
    """One JSON value, server-sent events, or JSON lines."""
    if content.lstrip()[:1] not in (b"{", b"["):
        data = [line[5:].strip() for line in content.splitlines() if line.startswith(b"data:")]
        return ["[DONE]" if item == b"[DONE]" else orjson.loads(item) for item in data if item]
    try:
        value = orjson.loads(content)
    except orjson.JSONDecodeError:
        return [orjson.loads(line) for line in content.splitlines() if line.strip()]
    return value if isinstance(value, list) else [value]


def _add_usage(reading: Reading, usage: Event | None) -> None:
    if usage:
        reading.usage.update(item for item in usage.items() if item[1] is not None)


def _tokens(usage: Event, *, embedding: bool) -> Tokens:
    def count(*names: str, within: Event = usage) -> int | None:
        return next((int(within[name]) for name in names if within.get(name) is not None), None)

    if "promptTokenCount" in usage:  # Google counts thoughts apart from the answer
        thoughts = count("thoughtsTokenCount")
        return Tokens(
            input=usage["promptTokenCount"] + (count("toolUsePromptTokenCount") or 0),
            output=(count("candidatesTokenCount") or 0) + (thoughts or 0),
            cached=count("cachedContentTokenCount"),
            reasoning=thoughts,
        )
    sent = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    made = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    read = count("cache_read_input_tokens", "cacheReadInputTokens")
    tokens = Tokens(
        input=count("prompt_tokens", "input_tokens", "inputTokens", "total_tokens" if embedding else ""),
        output=0 if embedding else count("completion_tokens", "output_tokens", "outputTokens"),
        cached=read or count("cached_tokens", within=sent) or count("prompt_cache_hit_tokens") or 0,
        reasoning=count("reasoning_tokens", "thinking_tokens", within=made),
        written=count("cache_creation_input_tokens", "cacheWriteInputTokens") or 0,
        written_for_hour=count("ephemeral_1h_input_tokens", within=usage.get("cache_creation") or {}) or 0,
    )
    if tokens.input is None:
        return Tokens(output=tokens.output)
    if "prompt_tokens" not in usage:  # Anthropic and Bedrock leave cached tokens out of the input
        tokens.input += (read or 0) + tokens.written
    tokens.written = tokens.written or count("cache_write_tokens", within=sent) or 0
    if tokens.reasoning and count("total_tokens") == tokens.input + (tokens.output or 0) + tokens.reasoning:
        tokens.output = (tokens.output or 0) + tokens.reasoning  # xAI counts them apart
    return tokens


def _chat(reading: Reading, event: Event) -> None:
    for choice in event.get("choices") or ():
        if choice.get("error") or choice.get("finish_reason") == "error":
            reading.error = choice.get("error") or "the reply ended in an error"
        if choice.get("index"):
            continue
        message = choice.get("message") or choice.get("delta") or {}
        text = message.get("content") or message.get("refusal") or choice.get("text")
        if text:
            reading.text += [text] if isinstance(text, str) else [part.get("text", "") for part in text]
        for position, part in enumerate(message.get("tool_calls") or ()):
            function = part.get("function") or part.get("custom") or {}
            index = part.get("index", position) if "delta" in choice else position
            call = reading.tool_calls.setdefault(index, {"name": "", "arguments": ""})
            call["name"] = function.get("name") or call["name"]
            arguments = function.get("arguments") or function.get("input") or ""
            call["arguments"] = call["arguments"] + arguments if isinstance(arguments, str) else arguments
        reading.finish_reason = choice.get("finish_reason") or reading.finish_reason
        reading.whole = reading.whole or bool(reading.finish_reason or choice.get("message"))


def _responses(reading: Reading, event: Event) -> None:
    if event.get("type") == "error":
        reading.error = event
    response = event.get("response") or event
    if response.get("status") == "failed":
        reading.error = response.get("error") or "the response failed"
    if "output" not in response or response.get("status") not in ("completed", "incomplete", None):
        return
    reading.whole, reading.model, reading.tier = True, response.get("model"), response.get("service_tier")
    reading.finish_reason = (response.get("incomplete_details") or {}).get("reason") or "completed"
    _add_usage(reading, response.get("usage"))
    for index, item in enumerate(response["output"]):
        if item.get("type") == "message":
            reading.text += [part.get("text") or part.get("refusal") or "" for part in item["content"]]
        elif item.get("type") in ("function_call", "custom_tool_call"):
            reading.tool_calls[index] = {
                "name": item["name"],
                "arguments": item.get("arguments", item.get("input")),
            }


def _anthropic(reading: Reading, event: Event) -> None:
    if message := event.get("message"):
        reading.model = message.get("model")
        _add_usage(reading, message.get("usage"))
    streamed = "content_block" in event
    for index, block in (
        [(event["index"], event["content_block"])] if streamed else enumerate(event.get("content", ()))
    ):
        if block["type"] == "text":
            reading.text.append(block["text"])
        elif block["type"] == "tool_use":
            reading.tool_calls[index] = {"name": block["name"], "arguments": block.get("input") or ""}
    delta = event.get("delta") or {}
    if "text" in delta:
        reading.text.append(delta["text"])
    elif "partial_json" in delta and event["index"] in reading.tool_calls:
        reading.tool_calls[event["index"]]["arguments"] += delta["partial_json"]
    reading.finish_reason = event.get("stop_reason") or delta.get("stop_reason") or reading.finish_reason
    reading.whole = reading.whole or event.get("type") == "message_stop" or "content" in event


def _gemini(reading: Reading, event: Event) -> None:
    candidate = (event.get("candidates") or [{}])[0]
    for part in (candidate.get("content") or {}).get("parts") or ():
        if call := part.get("functionCall"):
            reading.tool_calls[len(reading.tool_calls)] = {
                "name": call["name"],
                "arguments": call.get("args", {}),
            }
        elif "text" in part and not part.get("thought"):
            reading.text.append(part["text"])
    blocked = (event.get("promptFeedback") or {}).get("blockReason")
    reading.finish_reason = candidate.get("finishReason") or blocked or reading.finish_reason
    reading.whole = bool(reading.finish_reason)


def _converse(reading: Reading, event: Event) -> None:
    for index, block in enumerate(event["output"]["message"]["content"]):
        if call := block.get("toolUse"):
            reading.tool_calls[index] = {"name": call["name"], "arguments": call["input"]}
        reading.text.append(block.get("text", ""))
    reading.whole, reading.finish_reason = True, event.get("stopReason")


def _ollama(reading: Reading, event: Event) -> None:
    message = event.get("message") or {}
    reading.text.append(message.get("content") or event.get("response") or "")
    for call in message.get("tool_calls") or ():
        reading.tool_calls[len(reading.tool_calls)] = {
            key: call["function"][key] for key in ("name", "arguments")
        }
    _add_usage(
        reading, {"prompt_tokens": event.get("prompt_eval_count"), "output_tokens": event.get("eval_count")}
    )
    reading.whole, reading.finish_reason = bool(event.get("done")), event.get("done_reason")


def _embeddings(reading: Reading, event: Event) -> None:
    reading.whole = bool(event.get("data") or event.get("embedding") or event.get("embeddings"))


_READERS: dict[str, Callable[[Reading, Event], None]] = {
    "chat": _chat,
    "completions": _chat,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "converse": _converse,
    "ollama": _ollama,
    "embeddings": _embeddings,
    "gemini_embeddings": _embeddings,
}
