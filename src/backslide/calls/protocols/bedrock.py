"""Amazon Bedrock's Converse API, not streamed."""

from backslide.calls.protocols.api import PROBE, Endpoint, ProviderApi
from backslide.calls.protocols.reply import ModelReply, Payload, ToolUse
from backslide.calls.record import TokenCounts

_USUAL_NAMES = {
    "inputTokens": "input_tokens",
    "outputTokens": "output_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
}


class ConverseApi(ProviderApi):
    paths = (r"/model/(?P<model>.+)/converse",)
    prompt_fields = ("messages", "promptVariables")

    def read_event(self, reply: ModelReply, event: Payload) -> None:
        for index, block in enumerate(event["output"]["message"]["content"]):
            if call := block.get("toolUse"):
                reply.tool_calls[index] = ToolUse(call["name"], call["input"])
            reply.text.append(block.get("text", ""))
        reply.whole, reply.finish_reason = True, event.get("stopReason")

    def count_tokens(self, usage: Payload) -> TokenCounts:
        return super().count_tokens({_USUAL_NAMES.get(name, name): count for name, count in usage.items()})

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        turn = {"role": "user", "content": [{"text": PROBE}]}
        return {"messages": [turn], "inferenceConfig": {"maxTokens": 1}}
