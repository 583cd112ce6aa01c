"""Serve the recordings over HTTP on loopback, where the support bot finds them as it would any provider."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from backslide.demo.recordings import DemoReplies

Complete = Callable[[dict[str, Any]], dict[str, Any] | None]

NOT_RECORDED = (
    "The demo has recordings only of its own cases and its own edits. To try yours, "
    "set SUPPORT_MODEL to any LiteLLM model, such as openai/gpt-4o-mini or ollama_chat/llama3.2."
)


class RecordedModel(ThreadingHTTPServer):
    """Serves from the moment it is made. Each one starts at the first reply of every request.

    `complete` answers in place of the recordings, as it does while they are being made.
    """

    request_queue_size = 512

    def __init__(self, complete: Complete | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.recordings = DemoReplies()
        self.complete = complete or self.recordings.complete
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def environment(self) -> dict[str, str]:
        """What points the bot here, past any proxy, and keeps LiteLLM from fetching prices or tokenizers."""
        bypass = os.getenv("no_proxy") or os.getenv("NO_PROXY") or ""
        return {
            "SUPPORT_MODEL": f"openai/{self.recordings.about['model']}",
            "SUPPORT_API_BASE": self.url,
            "SUPPORT_API_KEY": "none-needed",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_OFFLINE_MODE": "true",
            "no_proxy": bypass if bypass == "*" else f"{bypass},127.0.0.1".lstrip(","),
        }


@contextmanager
def recorded_model(complete: Complete | None = None) -> Iterator[RecordedModel]:
    with RecordedModel(complete) as server:
        try:
            yield server
        finally:
            server.shutdown()


def use_recordings() -> None:
    """Answer the bot from the recordings until this process ends, unless SUPPORT_MODEL names a model."""
    if not os.getenv("SUPPORT_MODEL"):
        os.environ.update(RecordedModel().environment)


class _Handler(BaseHTTPRequestHandler):
    server: RecordedModel
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        completion = self.server.complete(body)
        content = json.dumps(completion or {"error": {"message": NOT_RECORDED}}).encode()
        # A 403 ends the run as "could not tell". A 400 would count as a failure of the user's edit.
        self.send_response(HTTPStatus.OK if completion else HTTPStatus.FORBIDDEN)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *args: object) -> None:
        pass
