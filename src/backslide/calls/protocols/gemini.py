"""Google's Gemini API, on its own host and on Vertex AI."""

from dataclasses import replace

from backslide.calls.protocols.api import PROBE, PROBE_TOKENS, Endpoint, ProviderApi, count_of
from backslide.calls.protocols.reply import ModelReply, Payload, ToolUse
from backslide.calls.record import TokenCounts

_PROBE_CONTENT = {"parts": [{"text": PROBE}]}


class GeminiApi(ProviderApi):
    paths = (r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+):(?:g|streamG)enerateContent",)
    prompt_fields: tuple[str, ...] = ("contents",)
    key_header = "x-goog-api-key"

    def read_event(self, reply: ModelReply, event: Payload) -> None:
        reply.model = event.get("modelVersion") or reply.model
        reply.add_usage(event.get("usageMetadata"))
        candidate = (event.get("candidates") or [{}])[0]
        for part in (candidate.get("content") or {}).get("parts") or ():
            if call := part.get("functionCall"):
                reply.tool_calls[len(reply.tool_calls)] = ToolUse(call["name"], call.get("args", {}))
            elif "text" in part and not part.get("thought"):
                reply.text.append(part["text"])
        blocked = (event.get("promptFeedback") or {}).get("blockReason")
        reply.finish_reason = candidate.get("finishReason") or blocked or reply.finish_reason
        reply.whole = bool(reply.finish_reason or event.get("embedding") or event.get("embeddings"))

    def count_tokens(self, usage: Payload) -> TokenCounts:
        """Google counts thoughts apart from the answer."""
        if "promptTokenCount" not in usage:
            return super().count_tokens(usage)
        thoughts = count_of(usage, "thoughtsTokenCount")
        return TokenCounts(
            input=usage["promptTokenCount"] + (count_of(usage, "toolUsePromptTokenCount") or 0),
            output=(count_of(usage, "candidatesTokenCount") or 0) + (thoughts or 0),
            cached=count_of(usage, "cachedContentTokenCount"),
            reasoning=thoughts,
        )

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        turn = {"role": "user", **_PROBE_CONTENT}
        return {"contents": [turn], "generationConfig": {"maxOutputTokens": PROBE_TOKENS}}


class GeminiEmbeddingsApi(GeminiApi):
    paths = (r"/models/(?P<model>[^/:]+):(?:embedContent|batchEmbedContents)",)
    prompt_fields = ("content", "requests")

    def count_tokens(self, usage: Payload) -> TokenCounts:
        return replace(super().count_tokens(usage), output=0)

    def probe(self, endpoint: Endpoint, model: str, like: Payload) -> Payload:
        if endpoint.url.endswith("batchEmbedContents"):
            return {"requests": [{"model": f"models/{model}", "content": _PROBE_CONTENT}]}
        return {"content": _PROBE_CONTENT}
