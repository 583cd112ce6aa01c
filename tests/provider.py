"""A model provider on loopback that speaks OpenAI's, Anthropic's and Google's protocols over real HTTP.

with Provider(lambda body: "Paris") as provider:
    OpenAI(base_url=provider.url, api_key=KEY)
"""

import contextlib
import gzip
import json
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-loopback-0123456789abcdefghijklmnop"
SNAPSHOT = "-2025-01-31"  # ends the name of the model in a reply, as with OpenAI
PING = "Reply with OK."  # the prompt of a version check


@dataclass
class Reply:
    text: str = ""
    status: int = 200  # any other sends an error with `text` as its message and `code` as its code
    code: str | None = None
    headers: dict = field(default_factory=dict)
    tool_calls: list = field(default_factory=list)  # of {"name": ..., "arguments": {...}}
    usage: dict | None = None  # replaces the protocol's usage object of 30 tokens in and 10 out
    finish_reason: str | None = None
    delay: float = 0.0  # seconds before the first byte
    drop: bool = False  # close the connection without a reply
    drip: float = 0.0  # seconds between bytes, or between the events of a stream
    cut: bool = False  # end a stream halfway
    unfinished: bool = False  # a chat stream goes to [DONE] with no finish reason
    gzip: bool = False
    body: dict | None = None  # sent as it is


def last_message(body):
    """The text of a request's last message, in any of the protocols."""
    value = body.get("messages") or body.get("contents") or body.get("input") or body.get("prompt") or ""
    while not isinstance(value, str):
        if isinstance(value, list):
            value = value[-1]
        else:
            value = value.get("content") or value.get("parts") or value.get("text") or ""
    return value


class Provider:
    """`requests` holds every body seen. Version checks are answered without `reply`, unless `reply_to_pings`."""

    def __init__(
        self, reply=lambda body: "ok", *, served_model=None, tls=None, reply_to_pings=False, echo=False
    ):
        self.reply = reply
        self.served_model = served_model  # None: the model asked for, as a snapshot unless `echo`
        self.echo = echo
        self.reply_headers = {}  # sent with every reply
        self.listing = {"data": []}  # the answer to any GET
        self.requests = []
        self.headers = []
        self.reply_to_pings = reply_to_pings
        self.closing = threading.Event()
        self.connections = set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_BASE": self.url, "OPENAI_API_KEY": KEY}

    @property
    def calls(self):
        """The requests other than version checks."""
        return [body for body in self.requests if last_message(body) != PING]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        import sys

        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        self.server.provider.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.provider.connections.discard(self.connection)

    def do_GET(self):
        self.send(Reply(), json.dumps(self.server.provider.listing).encode())

    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        provider.requests.append(body)
        provider.headers.append({name.lower(): value for name, value in self.headers.items()})
        reply = "OK" if last_message(body) == PING and not provider.reply_to_pings else provider.reply(body)
        reply = Reply(reply) if isinstance(reply, str) else reply
        if reply.delay:
            provider.closing.wait(reply.delay)
        if reply.drop:
            self.close_connection = True
            return
        path = self.path.partition("?")[0]
        asked = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        model = provider.served_model or (asked if provider.echo else f"{asked}{SNAPSHOT}")
        if reply.body is not None:
            whole, events = reply.body, None
        elif reply.status != 200:
            whole, events = {"error": {"message": reply.text, "type": reply.code, "code": reply.code}}, None
        else:
            speak = next((speak for end, speak in PROTOCOLS.items() if path.endswith(end)), _chat)
            whole, events = speak(body, reply, model, f"id-{len(provider.requests)}")
        if events and (body.get("stream") or "stream" in path):
            self.stream(reply, events[: len(events) // 2] if reply.cut else events)
        else:
            self.send(reply, json.dumps(whole).encode())

    def start(self, reply, headers):
        self.send_response(reply.status)
        for name, value in {**headers, **self.server.provider.reply_headers, **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send(self, reply, content):
        headers = {"Content-Type": "application/json"}
        if reply.gzip:
            content, headers["Content-Encoding"] = gzip.compress(content), "gzip"
        self.start(reply, {**headers, "Content-Length": len(content)})
        self.write(reply, [bytes([byte]) for byte in content] if reply.drip else [content])

    def stream(self, reply, events):
        self.start(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        chunks = []
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            chunks.append(b"%x\r\n%s\r\n" % (len(data), data))
        self.write(reply, [*chunks, b"0\r\n\r\n"])

    def write(self, reply, chunks):
        for chunk in chunks:
            self.wfile.write(chunk)
            if reply.drip and self.server.provider.closing.wait(reply.drip):
                self.close_connection = True
                return


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(body, reply, model, name):
    usage = reply.usage
    if usage is None:
        usage = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 40}
    finish = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")
    message = {"role": "assistant", "content": reply.text}
    deltas = [{"role": "assistant", "content": part} for part in _halves(reply.text)]
    for index, call in enumerate(reply.tool_calls):
        arguments = call["arguments"] if isinstance(call["arguments"], str) else json.dumps(call["arguments"])
        named = {"id": f"call-{name}-{index}", "type": "function"}
        message.setdefault("tool_calls", []).append({**named, "function": {**call, "arguments": arguments}})
        first, second = _halves(arguments)
        deltas.append({"tool_calls": [{"index": index, **named, "function": {**call, "arguments": first}}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": second}}]})
    head = {"id": name, "created": 1, "model": model, "object": "chat.completion.chunk"}
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    if not reply.unfinished:
        events.append({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def _responses(body, reply, model, name):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    output = [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}]
    for call in reply.tool_calls:
        output.append(
            {"type": "function_call", "call_id": name, **call, "arguments": json.dumps(call["arguments"])}
        )
    usage = reply.usage or {"input_tokens": 30, "output_tokens": 10, "total_tokens": 40}
    head = {"id": name, "object": "response", "created_at": 1, "model": model}
    whole = {**head, "status": "completed", "error": None, "output": output, "usage": usage}
    delta = {"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "content_index": 0}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        *({**delta, "delta": part} for part in _halves(reply.text)),
        {"type": "response.completed", "response": whole},
    ]


def _embeddings(body, reply, model, name):
    """The reply's text may be a JSON list of vectors."""
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    vectors = json.loads(reply.text) if reply.text.startswith("[") else [[len(text), 1.0] for text in texts]
    data = [{"object": "embedding", "index": i, "embedding": vector} for i, vector in enumerate(vectors)]
    usage = reply.usage or {"prompt_tokens": 30, "total_tokens": 30}
    return {"object": "list", "model": model, "data": data, "usage": usage}, None


def _anthropic(body, reply, model, name):
    usage = reply.usage or {"input_tokens": 30, "output_tokens": 10}
    stop = reply.finish_reason or ("tool_use" if reply.tool_calls else "end_turn")
    blocks = [{"type": "text", "text": reply.text}]
    for call in reply.tool_calls:
        blocks.append({"type": "tool_use", "id": name, "name": call["name"], "input": call["arguments"]})
    head = {"id": name, "type": "message", "role": "assistant", "model": model}
    start = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": t} for t in _halves(reply.text)]
        else:
            parts = _halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": t} for t in parts]
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    spent = {"output_tokens": usage["output_tokens"]}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": spent})
    events.append({"type": "message_stop"})
    return {**head, "content": blocks, "stop_reason": stop, "usage": usage}, events


def _gemini(body, reply, model, name):
    usage = reply.usage or {"promptTokenCount": 30, "candidatesTokenCount": 10, "totalTokenCount": 40}
    calls = [{"functionCall": {"name": call["name"], "args": call["arguments"]}} for call in reply.tool_calls]

    def chunk(parts, **ending):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **ending}
        return {"candidates": [candidate], "modelVersion": model, "usageMetadata": usage}

    first, second = _halves(reply.text)
    finish = reply.finish_reason or "STOP"
    events = [chunk([{"text": first}]), chunk([{"text": second}, *calls], finishReason=finish)]
    return chunk([{"text": reply.text}, *calls], finishReason=finish), events


PROTOCOLS = {
    "/responses": _responses,
    "/embeddings": _embeddings,
    "/messages": _anthropic,
    "Content": _gemini,
}
