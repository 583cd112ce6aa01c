"""A real model's recorded replies, handed out as OpenAI chat completions.

The file's first line describes the model. Each later line holds one request and every reply drawn for it.
"""

import hashlib
import itertools
import json
from pathlib import Path
from typing import Any

from backslide.demo import RECORDINGS

VERSION_CHECK_TOKENS = 16  # a request for no more than this only asks which model is served


def request_key(body: dict[str, Any]) -> str:
    """A digest of what decides a reply, so that no recording stands in for another prompt or setting."""
    deciding = [body.get(name) for name in ("messages", "temperature", "top_p", "max_tokens", "tools")]
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()[:16]


class DemoReplies:
    """Gives a request's replies in the order they were drawn, and starts again after the last."""

    def __init__(self, path: Path = RECORDINGS) -> None:
        self.about, *requests = map(json.loads, path.read_text(encoding="utf-8").splitlines())
        self._turns = {
            request["key"]: (request["prompt_tokens"], itertools.cycle(request["replies"]))
            for request in requests
        }

    def complete(self, body: dict[str, Any]) -> dict[str, Any] | None:
        """The next reply, or None for a request never recorded. A version check gets an empty reply."""
        if recorded := self._turns.get(request_key(body)):
            prompt_tokens, replies = recorded
            return self._completion(prompt_tokens, **next(replies))
        limit = body.get("max_tokens") or body.get("max_completion_tokens")
        if limit and limit <= VERSION_CHECK_TOKENS and len(body.get("messages", ())) == 1:
            return self._completion(0, text="", tokens=0, finish_reason="length")
        return None

    def _completion(self, prompt_tokens: int, text: str, tokens: int, finish_reason: str) -> dict[str, Any]:
        message = {"role": "assistant", "content": text}
        return {
            "id": "recorded",
            "object": "chat.completion",
            "created": 0,
            "model": self.about["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {
                "prompt_tokens": prompt_tokens,
                "completion_tokens": tokens,
                "total_tokens": prompt_tokens + tokens,
            },
        }
