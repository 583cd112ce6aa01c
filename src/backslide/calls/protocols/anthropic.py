"""Anthropic's Messages API, on its own host and on Vertex AI."""

from backslide.calls.protocols.api import PROBE_MESSAGES, Endpoint, ProviderApi
from backslide.calls.protocols.reply import ModelReply, Payload, ToolUse


class AnthropicApi(ProviderApi):
    paths = ("/messages", r"/models/(?P<model>claude[^/:]+):(?:raw|streamRaw)Predict")
    prompt_fields = ("messages",)
    key_header = "x-api-key"
    default_headers = {"anthropic-version": "2023-06-01"}  # noqa: RUF012

    def read_event(self, reply: ModelReply, event: Payload) -> None:
        if message := event.get("message"):
            reply.model = message.get("model")
            reply.add_usage(message.get("usage"))
        streamed = "content_block" in event
        blocks = (
            [(event["index"], event["content_block"])] if streamed else enumerate(event.get("content", ()))
        )
        for index, block in blocks:
            if block["type"] == "text":
                reply.text.append(block["text"])
            elif block["type"] == "tool_use":
                reply.tool_calls[index] = ToolUse(block["name"], block.get("input") or "")
        delta = event.get("delta") or {}
        if "text" in delta:
            reply.text.append(delta["text"])
        elif "partial_json" in delta and event["index"] in reply.tool_calls:
            reply.tool_calls[event["index"]].arguments += delta["partial_json"]
        reply.finish_reason = event.get("stop_reason") or delta.get("stop_reason") or reply.finish_reason
        reply.whole = reply.whole or event.get("type") == "message_stop" or "content" in event

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        for_vertex = {name: like[name] for name in like.keys() & {"anthropic_version"}}
        return {"messages": PROBE_MESSAGES, "max_tokens": 1, **for_vertex}
