"""Live requests to a provider: paced, retried and charged. Version checks are among them."""

import random
from itertools import count
from time import perf_counter

from backslide.calls.faults import Fault, FaultKind, HttpResult, fault_of
from backslide.calls.prices import cost_of
from backslide.calls.protocols.reply import ModelReply
from backslide.calls.protocols.request import ModelRequest, probe
from backslide.calls.record import Call, Role
from backslide.calls.waiting import CallSteps, Send, Waiter

ATTEMPTS = 7
THROTTLED_ATTEMPTS = 40  # while the provider is answering other calls
BACKOFF_S = 0.1  # doubles with each attempt
MAX_BACKOFF_S = 8.0
CHECK_TIMEOUT_S = 30.0
GIVEN_UP_IN_A_ROW = 10  # calls, before a check of whether the provider answers at all

_STRIKES = {FaultKind.TIMEOUT: 4, FaultKind.UNREACHABLE: 2}  # attempts that one such failure uses up
_jitter = random.Random()  # leaves the application's seeded draws as they are


class Sender:
    """Sends one call's requests. A `trusted` endpoint is known to serve a bare model."""

    def __init__(self, waiter: Waiter, request: ModelRequest, trusted: bool) -> None:
        self.waiter, self.request, self.trusted = waiter, request, trusted
        self.meter, self.endpoint = waiter.scope.meter, request.endpoint
        self.pace = self.meter.paces.of(self.endpoint.origin)
        self.sent_at: float | None = None  # while the call itself is in flight
        self._model = (self.endpoint.base, request.model)
        self._reserved = 0.0

    def send(
        self, call: Call, step: Send, attempts: int
    ) -> CallSteps[tuple[HttpResult, ModelReply, Fault | None]]:
        """Send with retries, and return what the last attempt brought. A stream is handed on unread."""
        strikes, successes = 0, self.pace.successes
        for attempt in count(1):
            # A pause that begins during this one is not waited for, or each 429 would hold up all calls anew.
            yield from self.waiter.sleep(self.pace.paused_until - perf_counter())
            yield from self.waiter.pause(lambda: self._delay(len(step.content)))
            sent_at = perf_counter()
            self.sent_at = sent_at if call is self.waiter.call else None
            result: HttpResult = yield step
            call.latency_ms = 1000 * (perf_counter() - sent_at)
            if result.stream is not None:
                return result, ModelReply(), None
            self.sent_at = None
            reply = self.endpoint.api.read_reply(result.content) if result.status == 200 else ModelReply()
            # A redirect is the client's to follow, and an application may answer in a shape of its own.
            foreign = result.status == 200 and not reply.error and not self.trusted
            if reply.whole or foreign or 200 < result.status < 400:
                return result, reply, None
            fault = fault_of(result)
            if fault.kind in (FaultKind.KEY, FaultKind.QUOTA):
                said = "refused the key" if fault.kind is FaultKind.KEY else "says that the quota is spent"
                self.meter.stop(
                    f"{self.endpoint.origin} {said} ({fault.message}). Mend that, then add --resume."
                )
            if fault.kind.is_refusal or (fault.kind is FaultKind.TIMEOUT and not step.timeout):
                break
            self.pace.failed(fault.retry_after, throttled=fault.kind is FaultKind.THROTTLED)
            strikes += _STRIKES.get(fault.kind, 1)
            if fault.kind is FaultKind.THROTTLED and self.pace.successes > successes and attempts > 1:
                strikes, successes = 1, self.pace.successes
            if strikes >= attempts or attempt >= THROTTLED_ATTEMPTS:
                break
            call.retries += 1
            backoff = min(BACKOFF_S * 2 ** (attempt - 1), MAX_BACKOFF_S) * _jitter.uniform(0.75, 1.25)
            if not fault.retry_after:  # If it is given, the pause above waits for it.
                yield from self.waiter.sleep(backoff)
        return result, reply, fault

    def charge(self, call: Call, reply: ModelReply) -> None:
        """Account for a live reply, and learn from it which version is served."""
        reply.fill(call)
        call.cost_usd = call.billed_usd = self.cost(reply)
        typical = call is self.waiter.call and reply.whole
        has_usage = call.input_tokens is not None
        self.meter.budget.charge(self.request.model, call.cost_usd, typical=typical, has_usage=has_usage)
        self.pace.succeeded(self._reserved, call.input_tokens, call.output_tokens)
        if reply.whole and self.trusted:
            self.meter.saw_version(*self._model, reply.model or "")

    def cost(self, reply: ModelReply) -> float | None:
        models, prices = [reply.model, self.request.model], self.meter.models.prices
        return cost_of(reply.tokens, models, prices, provider=self.endpoint.provider, tier=reply.tier)

    def served_version(self) -> CallSteps[str | None]:
        """The version that the model serves now, asked once a run. If None, nothing of it is replayed."""
        versions = self.meter.versions
        if self._model not in versions and self.meter.offline:
            versions[self._model] = self.meter.recordings.version(*self._model)
        if self._model not in versions:
            yield from self.waiter.claim(self._model)
            if self._model not in versions:
                fault = yield from self.check(ATTEMPTS)
                if fault and fault.kind is not FaultKind.REJECTED:
                    self.meter.stop(
                        f"{self.endpoint.origin} did not say which version of {self.request.model} it serves "
                        f"({fault.message}). Add --resume later, or --offline to skip the check."
                    )
                    self.waiter.refuse_if_stopped()
                versions.setdefault(self._model, None)
            self.waiter.release(self._model)
        return versions[self._model]

    def check(self, attempts: int) -> CallSteps[Fault | None]:
        """Make a version check: a small request or, if that is rejected, this very one."""
        request, calls = self.request, self.waiter.scope.calls
        small = [] if request.signed else [probe(self.endpoint, request.model, request.body)]
        call = Call(Role.VERSION_CHECK, None, self.endpoint.url, request.model, cost_usd=0.0, billed_usd=0.0)
        calls.insert(max(0, len(calls) - 1), call)  # the last call stays the one that the client made
        with self.waiter.waiting():
            for content in [*small, request.content]:
                _, reply, fault = yield from self.send(call, Send(content, CHECK_TIMEOUT_S), attempts)
                if fault is None or fault.kind is not FaultKind.REJECTED:
                    break
        if fault:
            call.error = fault.message
        else:
            self.charge(call, reply)
        return fault

    def stop_if_down(self, fault: Fault, *, silent: bool) -> CallSteps[None]:
        """Count a call that was given up, and stop the run if the provider is down.

        `silent` says that no other call succeeded meanwhile. Failures in a row may be due to a few odd cases,
        so a version check decides.
        """
        self.pace.given_up += 1
        down = fault.kind is FaultKind.UNREACHABLE and silent
        if not down and self.pace.given_up == GIVEN_UP_IN_A_ROW and not self.meter.stopped:
            self.pace.given_up = 0
            failed = yield from self.check(3)
            down = failed is not None and failed.kind is not FaultKind.REJECTED
        if down:
            self.meter.stop(
                f"{self.endpoint.origin} is not answering ({fault.message}). Add --resume once it is back."
            )

    def _delay(self, size: int) -> float:
        delay, self._reserved = self.pace.take(size)
        return delay
