"""When the next request to a provider may start."""

import threading
from time import perf_counter

from backslide.calls.faults import Fault

_MAX_GAP_S = 0.1
_PAUSE_S = 0.02


class Pace:
    """Requests are spaced evenly under a cap, since providers enforce a minute's limit over seconds."""

    def __init__(self, requests_per_minute: float | None, tokens_per_minute: float | None) -> None:
        self._request_s = 60 / requests_per_minute if requests_per_minute else 0.0
        self._token_s = 60 / tokens_per_minute if tokens_per_minute else 0.0
        self._next_request = self._next_token = 0.0
        self.paused_until = 0.0
        self._gap = 0.0  # grows while the provider throttles, and shrinks as it answers
        self._output = 0.0  # tokens that a reply is expected to have
        self._lock = threading.Lock()
        self.successes = 0
        self.given_up = 0  # calls, since the last success

    def take(self, size: int) -> tuple[float, float]:
        """Seconds to wait before asking again, or 0 and the tokens reserved for a request of `size` bytes."""
        with self._lock:
            now = perf_counter()
            wait = max(self._next_request, self._next_token) - now
            if wait > 0:
                return wait, 0.0
            tokens = size / 4 + self._output
            self._next_request = now + max(self._request_s, self._gap)
            self._next_token = now + tokens * self._token_s
            return 0.0, tokens

    def succeeded(self, reserved: float, input_tokens: int | None, output_tokens: int | None) -> None:
        with self._lock:
            self.successes += 1
            self.given_up = 0
            self._gap = self._gap * 0.7 if self._gap > 0.001 else 0.0
            if input_tokens is not None and output_tokens is not None:
                self._next_token += (input_tokens + output_tokens - reserved) * self._token_s
                self._output += (output_tokens - self._output) / min(self.successes, 20)

    def failed(self, fault: Fault) -> None:
        with self._lock:
            pause = _PAUSE_S if fault.retry_after is None else fault.retry_after
            self.paused_until = max(self.paused_until, perf_counter() + pause)
            if fault.kind == "throttled":
                self._gap = min(max(self._gap * 1.5, 0.002), _MAX_GAP_S)
