"""OpenAI's Responses API."""

from backslide.calls.protocols.api import PROBE, PROBE_TOKENS, Endpoint, ProviderApi
from backslide.calls.protocols.reply import ModelReply, Payload, ToolUse


class ResponsesApi(ProviderApi):
    paths = ("/responses",)
    prompt_fields = ("input", "prompt", "previous_response_id")

    def read_event(self, reply: ModelReply, event: Payload) -> None:
        """A stream's last event repeats the whole response, so the deltas before it are skipped."""
        if event.get("type") == "error":
            reply.error = event
        response = event.get("response") or event
        if response.get("status") == "failed":
            reply.error = response.get("error") or "the response failed"
        if "output" not in response or response.get("status") not in ("completed", "incomplete", None):
            return
        reply.whole, reply.model, reply.tier = True, response.get("model"), response.get("service_tier")
        reply.finish_reason = (response.get("incomplete_details") or {}).get("reason") or "completed"
        reply.add_usage(response.get("usage"))
        for index, item in enumerate(response["output"]):
            if item.get("type") == "message":
                reply.text += [part.get("text") or part.get("refusal") or "" for part in item["content"]]
            elif item.get("type") in ("function_call", "custom_tool_call"):
                reply.tool_calls[index] = ToolUse(item["name"], item.get("arguments", item.get("input")))

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        return {"input": PROBE, "max_output_tokens": PROBE_TOKENS, "store": False}
