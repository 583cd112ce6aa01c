"""The loopback provider, speaking also Bedrock's, Vertex's and Cohere's protocols."""

import base64
import json
import struct
import zlib
from urllib.parse import unquote

import provider as usual
from provider import PING, Provider, Reply


class CloudProvider(Provider):
    """`signed` holds the path, headers and body of each request with an AWS signature."""

    def __init__(self, reply):
        super().__init__(reply)
        self._server.RequestHandlerClass = _Handler
        self.signed = []


class _Handler(usual._Handler):
    def do_POST(self):
        path = unquote(self.path.partition("?")[0])
        speak = next((speak for part, speak in _PROTOCOLS.items() if part in path), None)
        if speak is None or path.endswith(("/completions", "/embeddings")):
            return super().do_POST()
        provider, content = self.server.provider, self.rfile.read(int(self.headers["Content-Length"]))
        provider.requests.append(body := json.loads(content))
        if self.headers.get("Authorization", "").startswith("AWS4-"):
            provider.signed.append((self.path, self.headers, content))
        reply = "OK" if PING in content.decode() else provider.reply(body)
        reply = Reply(reply) if isinstance(reply, str) else reply
        if reply.status != 200:
            reply.headers["x-amzn-errortype"] = reply.code
            return self.send(reply, json.dumps({"message": reply.text}).encode())
        whole, events = speak(body, reply, path)
        if "/model/" in path and path.endswith("stream"):
            frames = [frame(*next(iter(event.items()))) for event in events]
            if reply.cut:
                frames[2:] = [frame("modelStreamErrorException", {"message": "it broke"}, "exception")]
            return self.chunks(reply, "application/vnd.amazon.eventstream", frames)
        if body.get("stream") and "/v1/chat" in path:
            return self.chunks(
                reply, "application/stream+json", [f"{json.dumps(e)}\n".encode() for e in events]
            )
        if body.get("stream"):
            return self.stream(reply, events)
        return self.send(reply, json.dumps(whole).encode())

    def chunks(self, reply, kind, parts):
        self.start(reply, {"Content-Type": kind, "Transfer-Encoding": "chunked"})
        self.write(reply, [b"%x\r\n%s\r\n" % (len(part), part) for part in [*parts, b""]])


def frame(kind, body, message="event"):
    """One message of an AWS event stream: lengths and their checksum, headers, payload, checksum."""
    named = {f":{message}-type": kind, ":content-type": "application/json", ":message-type": message}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in named.items()
    )
    payload = json.dumps(body).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    whole = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return whole + struct.pack(">I", zlib.crc32(whole))


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _converse(body, reply, path):
    def delta(index, **part):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": part}}

    blocks, events = [{"text": reply.text}], [{"messageStart": {"role": "assistant"}}]
    events += [
        *(delta(0, text=part) for part in _halves(reply.text)),
        {"contentBlockStop": {"contentBlockIndex": 0}},
    ]
    for index, call in enumerate(reply.tool_calls, 1):
        use = {"toolUseId": f"use-{index}", "name": call["name"]}
        blocks.append({"toolUse": {**use, "input": call["arguments"]}})
        events.append({"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": use}}})
        events += [delta(index, toolUse={"input": part}) for part in _halves(json.dumps(call["arguments"]))]
        events.append({"contentBlockStop": {"contentBlockIndex": index}})
    stop = {"stopReason": "tool_use" if reply.tool_calls else "end_turn"}
    about = {"usage": {"inputTokens": 30, "outputTokens": 10, "totalTokens": 40}, "metrics": {"latencyMs": 1}}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}, **stop, **about}
    return whole, [*events, {"messageStop": stop}, {"metadata": about}]


def _claude(body, reply, path):
    return usual.PROTOCOLS["/messages"](body, reply, "claude-sonnet-4-5", "id")


def _invoke(body, reply, path):
    reply.headers |= {"x-amzn-bedrock-input-token-count": 30, "x-amzn-bedrock-output-token-count": 10}
    if "anthropic." in path:
        whole, events = _claude(body, reply, path)
    elif "nova" in path:
        whole, events = _converse(body, reply, path)
    elif "embed" in path:
        del reply.headers["x-amzn-bedrock-output-token-count"]
        return {"embedding": [0.5, 1.0], "inputTextTokenCount": 30}, None
    elif "meta." in path:
        counts = {"prompt_token_count": 30, "generation_token_count": 10, "stop_reason": "stop"}
        whole, events = {"generation": reply.text, **counts}, [{"generation": t} for t in _halves(reply.text)]
    else:
        whole, *events = [
            {"outputs": [{"text": t, "stop_reason": "stop"}]} for t in (reply.text, *_halves(reply.text))
        ]
    events[-1]["amazon-bedrock-invocationMetrics"] = {"inputTokenCount": 30, "outputTokenCount": 10}
    return whole, [
        {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}} for event in events
    ]


_BILLED = {"billed_units": {"input_tokens": 30, "output_tokens": 10}, "tokens": {"input_tokens": 99}}


def _cohere(body, reply, path):
    def event(kind, index, **message):
        return {"type": kind, "index": index, "delta": {"message": message}}

    message = {"role": "assistant", "content": [{"type": "text", "text": reply.text}], "tool_calls": []}
    events = [event("message-start", 0, role="assistant", content=[], tool_calls=[])]
    events += [event("content-delta", 0, content={"text": part}) for part in _halves(reply.text)]
    for index, call in enumerate(reply.tool_calls):
        arguments, named = json.dumps(call["arguments"]), {"id": f"call-{index}", "type": "function"}
        message["tool_calls"].append({**named, "function": {**call, "arguments": arguments}})
        events.append(
            event("tool-call-start", index, tool_calls={**named, "function": {**call, "arguments": ""}})
        )
        events += [
            event("tool-call-delta", index, tool_calls={"function": {"arguments": t}})
            for t in _halves(arguments)
        ]
    end = {"finish_reason": "COMPLETE", "usage": _BILLED}
    return {"id": "id", "message": message, **end}, [*events, {"type": "message-end", "delta": end}, "[DONE]"]


def _cohere_v1(body, reply, path):
    tools = [{"name": call["name"], "parameters": call["arguments"]} for call in reply.tool_calls]
    whole = {"text": reply.text, "tool_calls": tools, "finish_reason": "COMPLETE", "meta": _BILLED}
    events = [{"event_type": "text-generation", "text": part} for part in _halves(reply.text)]
    return whole, [*events, {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": whole}]


def _cohere_embed(body, reply, path):
    return {
        "id": "id",
        "embeddings": {"float": [[0.5, 1.0]]},
        "meta": {"billed_units": {"input_tokens": 30}},
    }, None


_PROTOCOLS = {
    "/converse": _converse,
    "/invoke": _invoke,
    "awPredict": _claude,
    "/v2/chat": _cohere,
    "/v1/chat": _cohere_v1,
    "/v2/embed": _cohere_embed,
}
