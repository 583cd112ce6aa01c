"""Record what the demo asks of its model and has no reply to yet. Every reply is kept as it came.

Serve the model with llama.cpp, then run this:

    llama-server -m smollm2-1.7b-instruct-q4_0.gguf --alias SmolLM2-1.7B-Instruct
    python benchmarks/record_demo.py http://127.0.0.1:8080/v1

It runs the demo itself, so run it after any change to the demo, the probes or what the gate draws. Requests
that the demo no longer makes are dropped. To start afresh, cut the file down to its first line.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from os import environ
from typing import Any

import httpx

from backslide.demo import RECORDINGS
from backslide.demo.recordings import DemoReplies, is_version_check, request_key
from backslide.demo.server import recorded_model

# llama.cpp's own defaults for top_k and min_p are switched off: temperature alone shapes the draw.
PLAIN_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0}


class Recorder(DemoReplies):
    """Draws a new reply wherever the recordings would run out."""

    def __init__(self, client: httpx.Client) -> None:
        super().__init__()
        self.client = client

    def complete(self, body: dict[str, Any]) -> dict[str, Any] | None:
        key = request_key(body)
        with self.lock:
            replies = self.requests.get(key, {}).get("replies", [])
            if self.asked[key] == len(replies) and not is_version_check(body):
                response = self.client.post("chat/completions", json=body | PLAIN_SAMPLING).raise_for_status()
                usage, (choice,) = response.json()["usage"], response.json()["choices"]
                reply = {
                    "text": choice["message"]["content"],
                    "tokens": usage["completion_tokens"],
                    "finish_reason": choice["finish_reason"],
                }
                new = {"key": key, "prompt_tokens": usage["prompt_tokens"], "replies": []}
                self.requests.setdefault(key, new)["replies"].append(reply)
            return super().complete(body)

    def save(self, *, only_asked: bool) -> None:
        kept = [line for key, line in self.requests.items() if self.asked[key] or not only_asked]
        RECORDINGS.write_text(
            "".join(json.dumps(line) + "\n" for line in [self.about, *kept]), encoding="utf-8"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="the server's OpenAI-compatible address")
    client = httpx.Client(base_url=parser.parse_args().url, timeout=600, trust_env=False)
    recorder, finished = Recorder(client), False
    try:
        with client, recorded_model(recorder.complete) as server, tempfile.TemporaryDirectory() as folder:
            live = ["--model", server.environment["SUPPORT_MODEL"], "--concurrency", "1"]
            command = [sys.executable, "-m", "backslide", "demo", "--direct", *live]
            subprocess.run(command, cwd=folder, env={**environ, **server.environment}, check=True)
            finished = True
    finally:
        recorder.save(only_asked=finished)


if __name__ == "__main__":
    main()
