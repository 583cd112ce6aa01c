"""One model call from request to reply: replayed, or paced, sent, retried, metered and recorded.

It does no I/O itself. It yields the seconds to sleep or the request to send, so that sync and async
clients share it.
"""

from __future__ import annotations

import math
import os
import random
import time
from collections.abc import Awaitable, Callable, Generator
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

from backslide.calls import secrets
from backslide.calls.faults import Answer, Fault, fault_of, refusal
from backslide.calls.latency import Span
from backslide.calls.prices import cost_of, own_price
from backslide.calls.record import Call
from backslide.calls.recordings import Recording
from backslide.calls.reply import Reading, read_reply, without_usage
from backslide.calls.request import Request, describe, probe, server_state
from backslide.calls.scope import Scope, accepting
from backslide.jsontext import fingerprint

ATTEMPTS = 7
THROTTLED_ATTEMPTS = 40  # while the provider is answering other calls
UNREACHABLE_ATTEMPTS = 4
BACKOFF_S = 0.1  # doubles with each attempt
MAX_BACKOFF_S = 8.0
CHECK_TIMEOUT_S = 30.0
GIVEN_UP_IN_A_ROW = 10  # calls, before a check of whether the provider answers at all
OFFLINE = "It has no recording, and the run is offline."
_OVERLAP_S = 0.02
_NAP_S = 0.25  # a wait looks this often whether it has become pointless


class Send(NamedTuple):
    """Answered with an `Answer`. A version check has a `timeout`, and its body is always read whole."""

    content: bytes
    timeout: float | None = None


T = TypeVar("T")
Steps = Generator[float | Send, Any, T]


class _Refused(Exception):
    pass


class Exchange:
    """`strand` is the thread or asyncio task that makes the call."""

    def __init__(self, scope: Scope, request: Request, strand: object) -> None:
        self.scope, self.meter, self.request, self.strand = scope, scope.meter, request, strand
        self.endpoint = request.endpoint
        self.pace = self.meter.pace(self.endpoint.origin)
        self.accept = accepting.get()
        self.began = perf_counter()
        self.call = call = describe(request)
        call.role, call.grader = scope.role, scope.grader
        call.input_hash = scope.inputs_hash() if scope.inputs_hash else None
        call.cost_usd = call.billed_usd = 0.0
        self.name = f"{call.endpoint} {call.model} {call.prompt_hash} {call.tools_hash} {call.params_hash}"
        self.key = ""
        self.awaited = True  # the sample is waiting on the provider, not on its own code
        self.overlapped = False
        self.filtered = False  # the reply has a usage event that the client did not ask for
        self.drain: Callable[[], Awaitable[None]] | None = None
        self.sent_at: float | None = None
        self._reserved = 0.0
        self._slot: tuple[str, int] | None = None
        self._claims: list[object] = []
        self._admitted: list[str] = []

    def run(self) -> Steps[Answer]:
        """An answer with a `stream` leaves the exchange open until `end_stream`."""
        scope, call = self.scope, self.call
        if scope.closed:
            return refusal("Its sample has timed out or ended.")
        secrets.remember_sent(self.request.headers)
        scope.cut_off = False
        for other in list(scope.open):
            other.overlapped = self.overlapped = True
        scope.open.append(self)
        scope.calls.append(call)
        try:
            self._go_on()
            call.not_kept = self._why_not_kept()
            answer = None if call.not_kept else (yield from self._replay())
            answer = answer or (yield from self._draw())
        except _Refused as refused:
            call.error = scope.faults[self.name] = str(refused)
            answer = refusal(call.error)
        except BaseException:
            scope.cut_off = True
            self.abandon()
            raise
        if answer.stream is None:
            self._close()
        return answer

    def end_stream(self, answer: Answer, used_until: float) -> None:
        """`used_until` is when the client stopped reading, which may be before the stream's end."""
        reading = read_reply(self.endpoint.protocol, answer.content)
        self.call.latency_ms = 1000 * (used_until - (self.sent_at or used_until))
        if reading.whole:
            self._keep(answer, reading)
        else:
            reading.fill(self.call)
            self.call.cost_usd = self.call.billed_usd = None
            self.call.error = "the stream ended early"
            if reading.error or answer.exception:
                cause = reading.error or fault_of(answer).message
                self.call.error = secrets.scrub_text(f"the stream ended in an error: {cause}")
            if answer.kind != "rejected" and self._trusted():
                self.scope.faults[self.name] = f"{self.endpoint.origin}: {self.call.error}"
        self._close()

    def abandon(self) -> None:
        """The call was cancelled, or its sample has ended. Whatever waits for it must go on."""
        if self in self.scope.open:
            self.call.error = self.call.error or "the call was cut off before its reply was whole"
            if self.sent_at is not None:
                self.call.cost_usd = self.call.billed_usd = None
                self.call.latency_ms = 1000 * (perf_counter() - self.sent_at)
            self._close()

    def _why_not_kept(self) -> str | None:
        if self.call.input_hash is None:
            return "it belongs to no sample"
        if not self._trusted():
            self.meter.note(
                f"Calls to {self.endpoint.base} were metered but not replayed, since an application could be "
                f'behind it. If it serves a bare model, name it: Models(endpoints=["{self.endpoint.base}"]).'
            )
            return "the endpoint is not known to serve a bare model"
        if state := server_state(self.request):
            self.meter.note(f"Calls to {self.request.model} that depend on {state} are never replayed.")
            return f"it depends on {state}"
        return None

    def _trusted(self) -> bool:
        return self.accept is not None or self.meter.serves_bare_model(self.endpoint)

    def _replay(self) -> Steps[Answer | None]:
        """After a miss, this exchange holds the key, and a twin sample waits for its reply."""
        scope, meter, call = self.scope, self.meter, self.call
        token = object()
        occurrence = next(n for n in count() if scope.occurrences.setdefault((self.name, n), token) is token)
        self._slot = (self.name, occurrence)
        self.key = fingerprint([self.name, call.input_hash]) + fingerprint(
            [self.name, scope.sample, occurrence]
        )
        yield from self._claim(self.key)
        found = [r for r in meter.recordings.find(self.key) if not meter.fresh or r.run_id == meter.run_id]
        if not found:
            return None
        version = yield from self._version()
        recording = next((r for r in found if r.version == version), None)
        if recording is None:
            return None
        reading = read_reply(self.endpoint.protocol, recording.content)
        reading.fill(call)
        if not reading.whole or (self.accept and not self.accept(call)):
            Reading().fill(call)
            return None
        call.replayed, call.recording, call.latency_ms = True, recording.id, recording.latency_ms
        repriced = recording.cost_usd is None or own_price([reading.model, call.model], meter.models.prices)
        call.cost_usd = self._cost(reading) if repriced else recording.cost_usd
        meter.recordings.used(recording)
        scope.faults.pop(self.name, None)
        self._release()
        self.awaited = False
        # Lets calls that were started together overlap again, which is how latency tells them from a chain.
        yield min(_OVERLAP_S, recording.latency_ms / 1000) if recording.overlapped else 0.0
        content = without_usage(recording.content) if self.request.hides_usage else recording.content
        return Answer(200, {"content-type": recording.content_type}, content)

    def _version(self) -> Steps[str | None]:
        meter, model = self.meter, (self.endpoint.base, self.request.model)
        if model not in meter.versions:
            if meter.offline:
                meter.versions[model] = meter.recordings.version(*model)
            else:
                yield from self._claim(model)
                if model not in meter.versions:
                    yield from self._check()
                self._release_claim(model)
        return meter.versions[model]

    def _check(self) -> Steps[None]:
        """Learn the served version, by this very request if a small one is rejected. Stop if none answers."""
        request, call = self.request, self.call
        small = [] if request.signed else [probe(self.endpoint, request.model, request.body)]
        check = Call("version_check", endpoint=call.endpoint, model=call.model, cost_usd=0.0, billed_usd=0.0)
        self.scope.calls.append(check)
        wait = self._begin_wait()
        try:
            for content in [*small, request.content]:
                _, reading, fault = yield from self._attempts(check, Send(content, CHECK_TIMEOUT_S), ATTEMPTS)
                if fault is None or fault.kind != "rejected":
                    break
        finally:
            self._end_wait(wait)
        if fault is None:
            self._meter(check, reading)
            return
        check.error = fault.message
        if fault.kind == "rejected":
            self.meter.versions.setdefault((self.endpoint.base, request.model), None)
            return
        self.meter.stop(
            f"{self.endpoint.origin} did not say which version of {request.model} it serves ({fault.message}). "
            "Add --resume once it is back, or --offline to trust the recordings as they are."
        )
        self._go_on()

    def _draw(self) -> Steps[Answer]:
        scope, meter, request, call = self.scope, self.meter, self.request, self.call
        if meter.offline:
            raise _Refused(OFFLINE)
        streaming = any(
            other.drain for other in list(scope.open)
        )  # waiting for its own stream would never end
        yield from self._wait_while(
            lambda: meter.budget.admit(request.model, can_wait=not streaming) == "wait"
        )
        if not meter.budget.exhausted:
            self._admitted.append(request.model)
        self._go_on()
        # A client that retries after we gave up gets one attempt each time, so that retries add, not multiply.
        attempts = 1 if self.name in scope.faults else ATTEMPTS
        successes = self.pace.successes
        self.filtered = (
            request.hides_usage and not request.signed and self.endpoint.base not in meter.no_stream_usage
        )
        content = request.asking_for_usage() if self.filtered else request.content
        answer, reading, fault = yield from self._attempts(call, Send(content), attempts)
        if self.filtered and fault and fault.kind == "rejected" and b"stream_options" in answer.content:
            meter.no_stream_usage.add(self.endpoint.base)
            self.filtered = False
            answer, reading, fault = yield from self._attempts(call, Send(request.content), attempts)
        if fault is None:
            if answer.stream is None:
                self._keep(answer, reading)
                if self.filtered:
                    answer.content = without_usage(answer.content)
            return answer
        call.error = fault.message
        if answer.status < 400 and fault.kind != "unreachable":
            call.cost_usd = call.billed_usd = None  # the provider may have done the work
        if fault.kind == "rejected":
            scope.faults.pop(self.name, None)
            if request.body.get("previous_response_id") and any(earlier.replayed for earlier in scope.calls):
                scope.faults[self.name] = (
                    f"A replayed response may have expired; add --fresh. {fault.message}"
                )
            return answer
        scope.faults[self.name] = f"{self.endpoint.origin}: {fault.message}"
        if fault.kind != "timeout":
            answer.headers["x-should-retry"] = "false"
            yield from self._stop_if_down(fault, silent=self.pace.successes == successes)
        return answer

    def _stop_if_down(self, fault: Fault, *, silent: bool) -> Steps[None]:
        """A run of failures may be down to some cases only, so a small request decides."""
        self.pace.given_up += 1
        down = fault.kind == "unreachable" and silent
        if not down and self.pace.given_up == GIVEN_UP_IN_A_ROW and not self.meter.stopped:
            self.pace.given_up = 0
            check = Call("version_check", endpoint=self.call.endpoint, model=self.call.model)
            send = Send(probe(self.endpoint, self.request.model, self.request.body), CHECK_TIMEOUT_S)
            if not self.request.signed:
                _, reading, failed = yield from self._attempts(check, send, 3)
                down = failed is not None and failed.kind != "rejected"
                if failed is None:
                    self._meter(check, reading)
                    self.scope.calls.append(check)
        if down:
            self.meter.stop(
                f"{self.endpoint.origin} is not answering ({fault.message}). Add --resume once it is back."
            )

    def _attempts(self, call: Call, send: Send, attempts: int) -> Steps[tuple[Answer, Reading, Fault | None]]:
        strikes, successes = 0, self.pace.successes
        for attempt in count(1):
            while True:
                delay, self._reserved = self.pace.take(len(send.content))
                if not delay:
                    break
                yield from self._sleep(delay)
            sent_at = perf_counter()
            self.sent_at = sent_at if call is self.call else None
            answer: Answer = yield send
            call.latency_ms = 1000 * (perf_counter() - sent_at)
            if answer.stream is not None:
                return answer, Reading(), None
            self.sent_at = None
            reading = (
                read_reply(self.endpoint.protocol, answer.content) if answer.status == 200 else Reading()
            )
            # A redirect is the client's to follow, and an application may answer in a shape of its own.
            foreign = answer.status == 200 and not reading.error and not self._trusted()
            if reading.whole or foreign or 200 < answer.status < 400:
                return answer, reading, None
            fault = fault_of(answer)
            if fault.kind in ("key", "quota"):
                said = "refused the key" if fault.kind == "key" else "says that the quota is spent"
                self.meter.stop(
                    f"{self.endpoint.origin} {said} ({fault.message}). Mend that, and add --resume."
                )
            if fault.kind in ("rejected", "key", "quota") or (fault.kind == "timeout" and not send.timeout):
                break
            self.pace.failed(fault)
            strikes += {"timeout": 4, "unreachable": 2}.get(fault.kind, 1)
            if fault.kind == "throttled" and self.pace.successes > successes and attempts > 1:
                strikes, successes = 1, self.pace.successes
            if strikes >= attempts or attempt >= THROTTLED_ATTEMPTS:
                break
            call.retries += 1
            backoff = min(BACKOFF_S * 2 ** (attempt - 1), MAX_BACKOFF_S) * _jitter.uniform(0.75, 1.25)
            yield from self._sleep(backoff if fault.retry_after is None else fault.retry_after)
        return answer, reading, fault

    def _meter(self, call: Call, reading: Reading) -> None:
        reading.fill(call)
        call.cost_usd = call.billed_usd = self._cost(reading)
        typical, has_usage = call is self.call and reading.whole, reading.tokens.input is not None
        self.meter.budget.charge(self.request.model, call.cost_usd, typical=typical, has_usage=has_usage)
        self.pace.succeeded(self._reserved, call.input_tokens, call.output_tokens)
        if reading.whole and self._trusted():
            self.meter.saw_version(self.endpoint.base, self.request.model, reading.model or "")
        elif call is not self.call:
            self.meter.versions.setdefault((self.endpoint.base, self.request.model), None)

    def _cost(self, reading: Reading) -> float | None:
        models, prices = [reading.model, self.request.model], self.meter.models.prices
        return cost_of(reading.tokens, models, prices, provider=self.endpoint.provider, tier=reading.tier)

    def _keep(self, answer: Answer, reading: Reading) -> None:
        call, meter = self.call, self.meter
        self._meter(call, reading)
        self.scope.faults.pop(self.name, None)
        call.recording = os.urandom(8).hex()
        if 300 <= answer.status < 400:
            call.cost_usd = call.billed_usd = 0.0
        if call.not_kept:
            return
        said = answer.content + f"\n{call.reply}\n{call.tool_calls}".encode()  # a stream may split a key
        if not reading.whole:
            call.not_kept = "the reply was not whole"
        elif self.accept and not self.accept(call):
            call.not_kept, self._slot = "the reply was not accepted", self._free_slot()
        elif secrets.scrub(said) != said:
            call.not_kept = "the reply holds a key"  # scrubbed, it would be graded differently
        elif meter.closed or meter.claims.setdefault(self.key, self) is not self:
            call.not_kept = "the reply came too late"
        else:
            self._claims.append(self.key)
            now = time.time()
            recording = Recording(
                self.key,
                reading.model or "",
                call.recording,
                self.endpoint.base,
                self.request.model,
                call.input_hash or "",
                meter.run_id,
                now,
                now,
                call.latency_ms or 0.0,
                call.cost_usd,
                self.overlapped,
                answer.headers.get("content-type", "application/json"),
                answer.content,
            )
            if not meter.recordings.add(recording):
                call.not_kept = "the cache could not be written"

    def _go_on(self) -> None:
        if reason := self.meter.stopped or (self.scope.closed and "Its sample has timed out or ended."):
            raise _Refused(reason)

    def _claim(self, what: object) -> Steps[None]:
        yield from self._wait_while(lambda: self.meter.claims.setdefault(what, self) is not self)
        self._claims.append(what)

    def _wait_while(self, blocked: Callable[[], bool]) -> Steps[None]:
        """Polls, since those waited for may be in any thread or event loop."""
        if blocked():
            wait = self._begin_wait()
            try:
                while True:
                    yield min(0.002 + (perf_counter() - wait[0]) / 10, _NAP_S)
                    self._go_on()
                    if not blocked():
                        return
            finally:
                self._end_wait(wait)

    def _sleep(self, seconds: float) -> Steps[None]:
        wait = self._begin_wait()
        try:
            while (left := wait[0] + seconds - perf_counter()) > 0:
                yield min(left, _NAP_S)
                self._go_on()
        finally:
            self._end_wait(wait)

    def _begin_wait(self) -> list[float]:
        wait = [perf_counter(), math.inf]
        self.scope.waits.append(wait)
        self._waits = (*self._waits, wait)
        return wait

    _waits: tuple[list[float], ...] = ()

    def _end_wait(self, wait: list[float]) -> None:
        from backslide.calls.latency import covered

        wait[1] = perf_counter()
        self.call.waited_ms = 1000 * covered(self._waits, wait[1])

    def _free_slot(self) -> None:
        """A call with no usable reply gives up its place, so that its retry is recorded in it."""
        if self._slot:
            self.scope.occurrences.pop(self._slot, None)
            self._slot = None

    def _release_claim(self, what: object) -> None:
        if self.meter.claims.get(what) is self:
            self.meter.claims.pop(what, None)

    def _release(self) -> None:
        while self._claims:
            self._release_claim(self._claims.pop())
        while self._admitted:
            self.meter.budget.release(self._admitted.pop())

    def _close(self) -> None:
        self._release()
        if self.call.recording is None:
            self._free_slot()
        try:
            self.scope.open.remove(self)
        except ValueError:
            return
        if self.call.role == "task":
            self.scope.spans.append(
                Span(self.began, perf_counter(), (self.call.latency_ms or 0) / 1000, self.strand)
            )


_jitter = random.Random()  # the application's seeded draws stay as they are
