"""Keeps a run's spending under its cap."""

import threading
from typing import Literal


class Budget:
    """Calls in flight count at the dearest price seen, so concurrency does not carry a run past its cap.

    With both caps, `max_calls` counts only the calls whose price is unknown. `share` is this worker's part.
    """

    def __init__(self, usd: float | None, max_calls: int | None, share: float, spent: float) -> None:
        self._usd, self._max_calls, self._share, self._spent = usd, max_calls, share, spent
        self._costs: dict[str, tuple[float, int] | None] = {}  # by model: total and count; None if unknown
        self._dearest = 0.0
        self._flying: list[str] = []
        self._counted = 0
        self._lock = threading.Lock()
        self.billed = 0.0
        self.exhausted: str | None = None

    def admit(self, model: str, *, can_wait: bool) -> Literal["go", "wait", "stop"]:
        """After `go`, the call must be released."""
        with self._lock:
            known = self._costs.get(model)
            if self._usd is not None:
                left = self._left()
                if left <= 1e-12 or (known and known[0] / known[1] > left + 1e-12):
                    return self._stop(f"The budget of ${self._usd:g} is spent.")
                unseen = model not in self._costs and model in self._flying  # one call learns the price
                if can_wait and self._flying and (unseen or (len(self._flying) + 1) * self._dearest > left):
                    return "wait"
            if self._max_calls is not None and (self._usd is None or not known):
                if self._counted + 1 > self._max_calls * self._share:
                    return self._stop(f"The cap of {self._max_calls} model calls is reached.")
                self._counted += 1
            self._flying.append(model)
            return "go"

    def release(self, model: str) -> None:
        with self._lock:
            self._flying.remove(model)

    def charge(self, model: str, cost: float | None, *, typical: bool = True, has_usage: bool = True) -> None:
        """A cost that is not `typical`, such as a version check's, predicts no other."""
        with self._lock:
            self.billed += cost or 0.0
            if not typical:
                return
            if cost is not None:
                total, count = self._costs.get(model) or (0.0, 0)
                self._costs[model] = (total + cost, count + 1)
                self._dearest = max(self._dearest, cost)
                return
            self._costs.setdefault(model, None)
            if self._usd is not None and self._max_calls is None:
                price = f'Models(prices={{"{model}": Price(input=..., output=...)}})'
                self.exhausted = self.exhausted or "The budget cannot be enforced: " + (
                    f"the price of {model} is unknown. Give it, in dollars per million tokens: {price}."
                    if has_usage
                    else f"{model} reports no token counts. Run without a budget."
                )

    def charge_unseen(self, model: str, cost: float | None, *, has_usage: bool) -> None:
        """For a call that was made without being admitted."""
        self.charge(model, cost, has_usage=has_usage)
        if self.admit(model, can_wait=False) == "go":
            self.release(model)

    def count_spent(self, usd: float) -> None:
        with self._lock:
            self._spent += usd

    def _left(self) -> float:
        return ((self._usd or 0.0) - self._spent) * self._share - self.billed

    def _stop(self, reason: str) -> Literal["stop"]:
        self.exhausted = self.exhausted or f"{reason} Raise it, and finish with `backslide run --resume`."
        return "stop"
