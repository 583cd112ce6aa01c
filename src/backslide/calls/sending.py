"""Live requests to a provider: paced, retried and charged. Version checks are among them."""

import random
from itertools import count
from time import perf_counter

from backslide.calls.faults import Answer, Fault, fault_of
from backslide.calls.prices import cost_of
from backslide.calls.protocols.reply import Reading, read_reply
from backslide.calls.protocols.request import Request, probe
from backslide.calls.record import Call
from backslide.calls.waiting import Send, Steps, Waiter

ATTEMPTS = 7
THROTTLED_ATTEMPTS = 40  # while the provider is answering other calls
BACKOFF_S = 0.1  # doubles with each attempt
MAX_BACKOFF_S = 8.0
CHECK_TIMEOUT_S = 30.0
GIVEN_UP_IN_A_ROW = 10  # calls, before a check of whether the provider answers at all

_STRIKES = {"timeout": 4, "unreachable": 2}  # attempts that one such failure uses up
_jitter = random.Random()  # leaves the application's seeded draws as they are


class Sender:
    """Sends one call's requests. A `trusted` endpoint is known to serve a bare model."""

    def __init__(self, waiter: Waiter, request: Request, trusted: bool) -> None:
        self.waiter, self.request, self.trusted = waiter, request, trusted
        self.meter, self.endpoint = waiter.scope.meter, request.endpoint
        self.pace = self.meter.pace(self.endpoint.origin)
        self.sent_at: float | None = None  # while the call itself is in flight
        self._model = (self.endpoint.base, request.model)
        self._reserved = 0.0

    def send(self, call: Call, step: Send, attempts: int) -> Steps[tuple[Answer, Reading, Fault | None]]:
        """The last attempt's answer. A stream is handed on unread."""
        strikes, successes = 0, self.pace.successes
        for attempt in count(1):
            # A pause that begins during this one is not waited for, or each 429 would hold up all calls anew.
            yield from self.waiter.sleep(self.pace.paused_until - perf_counter())
            yield from self.waiter.pause(lambda: self._delay(len(step.content)))
            sent_at = perf_counter()
            self.sent_at = sent_at if call is self.waiter.call else None
            answer: Answer = yield step
            call.latency_ms = 1000 * (perf_counter() - sent_at)
            if answer.stream is not None:
                return answer, Reading(), None
            self.sent_at = None
            reading = (
                read_reply(self.endpoint.protocol, answer.content) if answer.status == 200 else Reading()
            )
            # A redirect is the client's to follow, and an application may answer in a shape of its own.
            foreign = answer.status == 200 and not reading.error and not self.trusted
            if reading.whole or foreign or 200 < answer.status < 400:
                return answer, reading, None
            fault = fault_of(answer)
            if fault.kind in ("key", "quota"):
                said = "refused the key" if fault.kind == "key" else "says that the quota is spent"
                self.meter.stop(
                    f"{self.endpoint.origin} {said} ({fault.message}). Mend that, then add --resume."
                )
            if fault.kind in ("rejected", "key", "quota") or (fault.kind == "timeout" and not step.timeout):
                break
            self.pace.failed(fault.retry_after, throttled=fault.kind == "throttled")
            strikes += _STRIKES.get(fault.kind, 1)
            if fault.kind == "throttled" and self.pace.successes > successes and attempts > 1:
                strikes, successes = 1, self.pace.successes
            if strikes >= attempts or attempt >= THROTTLED_ATTEMPTS:
                break
            call.retries += 1
            backoff = min(BACKOFF_S * 2 ** (attempt - 1), MAX_BACKOFF_S) * _jitter.uniform(0.75, 1.25)
            if not fault.retry_after:  # which the pause honours
                yield from self.waiter.sleep(backoff)
        return answer, reading, fault

    def charge(self, call: Call, reading: Reading) -> None:
        """Account for a live reply, and learn from it which version is served."""
        reading.fill(call)
        call.cost_usd = call.billed_usd = self.cost(reading)
        typical = call is self.waiter.call and reading.whole
        has_usage = call.input_tokens is not None
        self.meter.budget.charge(self.request.model, call.cost_usd, typical=typical, has_usage=has_usage)
        self.pace.succeeded(self._reserved, call.input_tokens, call.output_tokens)
        if reading.whole and self.trusted:
            self.meter.saw_version(*self._model, reading.model or "")

    def cost(self, reading: Reading) -> float | None:
        models, prices = [reading.model, self.request.model], self.meter.models.prices
        return cost_of(reading.tokens, models, prices, provider=self.endpoint.provider, tier=reading.tier)

    def served_version(self) -> Steps[str | None]:
        """None if the model would not say, and then nothing of it is replayed."""
        versions = self.meter.versions
        if self._model not in versions and self.meter.offline:
            versions[self._model] = self.meter.recordings.version(*self._model)
        if self._model not in versions:
            yield from self.waiter.claim(self._model)
            if self._model not in versions:
                fault = yield from self.check(ATTEMPTS)
                if fault and fault.kind != "rejected":
                    self.meter.stop(
                        f"{self.endpoint.origin} did not say which version of {self.request.model} it serves "
                        f"({fault.message}). Add --resume later, or --offline to skip the check."
                    )
                    self.waiter.go_on()
                versions.setdefault(self._model, None)
            self.waiter.release(self._model)
        return versions[self._model]

    def check(self, attempts: int) -> Steps[Fault | None]:
        """Make a version check: a small request or, if that is rejected, this very one."""
        request, calls = self.request, self.waiter.scope.calls
        small = [] if request.signed else [probe(self.endpoint, request.model, request.body)]
        call = Call("version_check", None, self.endpoint.url, request.model, cost_usd=0.0, billed_usd=0.0)
        calls.insert(max(0, len(calls) - 1), call)  # the last call stays the one that the client made
        with self.waiter.waiting():
            for content in [*small, request.content]:
                _, reading, fault = yield from self.send(call, Send(content, CHECK_TIMEOUT_S), attempts)
                if fault is None or fault.kind != "rejected":
                    break
        if fault:
            call.error = fault.message
        else:
            self.charge(call, reading)
        return fault

    def stop_if_down(self, fault: Fault, *, silent: bool) -> Steps[None]:
        """After giving up on a call. Failures in a row may be due to some cases only, so a check decides."""
        self.pace.given_up += 1
        down = fault.kind == "unreachable" and silent
        if not down and self.pace.given_up == GIVEN_UP_IN_A_ROW and not self.meter.stopped:
            self.pace.given_up = 0
            failed = yield from self.check(3)
            down = failed is not None and failed.kind != "rejected"
        if down:
            self.meter.stop(
                f"{self.endpoint.origin} is not answering ({fault.message}). Add --resume once it is back."
            )

    def _delay(self, size: int) -> float:
        delay, self._reserved = self.pace.take(size)
        return delay
