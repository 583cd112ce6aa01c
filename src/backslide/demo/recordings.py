"""A real model's recorded replies, handed out as OpenAI chat completions.

The file's first line describes the model. Each later line holds one request and every reply drawn for it.
"""

import hashlib
import json
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from backslide.demo import RECORDINGS

VERSION_CHECK_TOKENS = 16  # a request for no more than this only asks which model is served


def request_key(body: dict[str, Any]) -> str:
    """A digest of what decides a reply, so that no recording stands in for another prompt or setting."""
    deciding = [body.get(name) for name in ("messages", "temperature", "top_p", "max_tokens", "tools")]
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:16]


def is_version_check(body: dict[str, Any]) -> bool:
    limit = body.get("max_tokens") or body.get("max_completion_tokens")
    return bool(limit and limit <= VERSION_CHECK_TOKENS and len(body.get("messages", ())) == 1)


class DemoReplies:
    """Gives a request's replies in the order they were drawn, and starts again after the last."""

    def __init__(self, path: Path = RECORDINGS) -> None:
        self.about, *requests = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        self.requests = {request["key"]: request for request in requests}
        self.asked: Counter[str] = Counter()  # how often, by key
        self.lock = threading.RLock()

    def complete(self, body: dict[str, Any]) -> dict[str, Any] | None:
        """The next reply, or None for a request never recorded. A version check gets an empty reply."""
        key = request_key(body)
        if recorded := self.requests.get(key):
            with self.lock:
                reply = recorded["replies"][self.asked[key] % len(recorded["replies"])]
                self.asked[key] += 1
            return self._completion(recorded["prompt_tokens"], **reply)
        if is_version_check(body):
            return self._completion(0, text="", tokens=0, finish_reason="length")
        return None

    def _completion(self, prompt_tokens: int, text: str, tokens: int, finish_reason: str) -> dict[str, Any]:
        message = {"role": "assistant", "content": text}
        return {
            "id": "recorded",
            "object": "chat.completion",
            "created": 0,
            "model": self.about["version"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": tokens,
                "total_tokens": prompt_tokens + tokens,
            },
        }
