"""A model behind a file of its replies, so that both rules, and later runs, share its work."""

import json
import threading
from pathlib import Path
from typing import Any

import httpx

from backslide.demo.recordings import request_key

# llama.cpp's own defaults for top_k and min_p are switched off: temperature alone shapes the draw.
PLAIN_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0}


class Memo:
    """Sends each distinct request once. In the trial, only requests at temperature 0 repeat within a run."""

    def __init__(self, url: str, file: Path) -> None:
        self._client, self._file = httpx.Client(base_url=url, timeout=600, trust_env=False), file
        self._lock = threading.Lock()
        self.calls = 0  # that it was asked, whether or not the model was
        lines = file.read_text(encoding="utf-8").splitlines() if file.exists() else []
        self._replies = dict(map(json.loads, lines))

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        key = request_key(body)
        with self._lock:
            self.calls += 1
            if key not in self._replies:
                asked = {**body, **PLAIN_SAMPLING, "logprobs": True, "top_logprobs": 10}
                reply = self._client.post("chat/completions", json=asked).raise_for_status().json()
                self._replies[key] = reply
                with self._file.open("a", encoding="utf-8") as file:
                    file.write(json.dumps([key, reply]) + "\n")
            return self._replies[key]
