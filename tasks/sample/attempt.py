"""One sample of one case: the task, then its graders, then a row for the store."""

from __future__ import annotations

import inspect
import os
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import partial
from time import monotonic
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from backslide.baseline.snapshot import SIGNALS
from backslide.calls.record import Call
from backslide.calls.scope import current
from backslide.calls.settings import Usage
from backslide.case import Case
from backslide.grade import Sample
from backslide.pool.base import Caller
from backslide.tasks.sample.grading import Bound, describe_error, outcome_of, record, record_error
from backslide.tasks.sample.output import Answer, gathered, own_case, own_copy, share_cost
from backslide.text.json import fingerprint

if TYPE_CHECKING:
    from backslide.tasks.sample.sampler import Sampler


class Job(NamedTuple):
    row: int
    case: Case
    sample: int
    phase: str
    stored: dict[str, Any] | None = None  # A result to grade again, in place of running the task.


class Attempt:
    """The task has the suite's time limit, and so has each grader. Waiting on a provider's limits is free."""

    __slots__ = (
        "answer",
        "deadline",
        "grades",
        "grading",
        "job",
        "over",
        "sampler",
        "scope",
        "signals",
        "started",
    )

    def __init__(self, sampler: Sampler, job: Job) -> None:
        self.sampler, self.job = sampler, job
        self.scope = sampler.meter.scope(partial(sampler.run.dataset.input_hash, job.row), job.sample)
        self.started = monotonic()
        self.deadline = self.started + sampler.suite.timeout
        self.answer = Answer()
        self.grades: list[dict[str, Any]] = []
        self.signals: dict[str, bool] = {}
        self.grading: Bound | None = None
        self.over = False

    async def run(self, call: Caller) -> None:
        current.set(self.scope)
        sandbox = self.sampler.suite.sandbox
        if sandbox is None or self.job.stored:
            await self._answer_and_grade(call, None)
            return
        try:
            async with AsyncExitStack() as stack:
                before = copy_context()
                context = sandbox(self.job.case) if inspect.signature(sandbox).parameters else sandbox()
                if hasattr(context, "__aenter__"):
                    inside = await stack.enter_async_context(context)
                else:
                    inside = stack.enter_context(context)
                swapped = copy_context().items()
                self.scope.sandboxed = [
                    item for item in swapped if before.get(item[0], before) is not item[1]
                ]
                await self._answer_and_grade(call, inside)
        except (Exception, SystemExit) as error:
            self._fail(f"The sandbox failed: {describe_error(error)}")

    def overdue(self, now: float) -> bool:
        return now > self.deadline and now > self.deadline + self.scope.waited_s

    def expire(self) -> None:
        self.over = True
        message = f"Timed out after {self.sampler.suite.timeout:g} s"
        if self.grading:
            record_error(self.grading, f"{message}. The suite's `timeout` sets the limit.", self.grades)
        else:
            self._measure(monotonic())
            if self.scope.stalled:
                self.scope.provider_error = f"{message}, waiting for the provider's reply."
            self._fail(f"{message}. The suite's `timeout` sets the limit.")
        self.finish()

    def cancel(self) -> None:
        self.over = True
        self.scope.close()

    def finish(self) -> None:
        self.scope.close(finished=not self.over)
        job, answer = self.job, self.answer
        row: dict[str, Any] = {
            "case_id": job.case.id,
            "category": job.case.category,
            "holdout": self.sampler.holdout[job.row],
            "sample": job.sample,
            "phase": job.phase,
            "outcome": answer.outcome or outcome_of(self.grades),
            "output": answer.output,
            "output_type": answer.output_type,
            "latency_ms": answer.latency_ms,
        }
        if answer.outcome:
            row["error"] = answer.error
        else:
            row["grades"] = self.grades
            row |= self.signals
        if answer.calls or self.scope.calls or answer.replies:
            calls = answer.calls + self.scope.calls
            row |= {"calls": calls, "replies": answer.replies}
            for name in ("cost_usd", "billed_usd", "input_tokens", "output_tokens"):
                row[name] = _total(calls, name)
        self.sampler.land(row)

    async def _answer_and_grade(self, call: Caller, sandbox: Any) -> None:
        stored = self.job.stored or self._recalled()
        if stored:
            self.answer = Answer.replay(stored)
            output = self.answer.value()
        else:
            output = await self._ask(call)
        if self.answer.outcome is None:
            await self._grade(call, output, sandbox)

    async def _ask(self, call: Caller) -> Any:
        self.started = monotonic()
        output, failure = None, None
        try:
            output = await call(self.sampler.task, **own_copy(self.job.case.inputs))
            if type(output) is not str:
                output = await self._unpack(output, call)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            failure = describe_error(error)
        if self.over:
            return None
        ended = monotonic()
        if self.scope.open:
            await self.scope.drain()
        self._measure(ended)
        if failure is None:
            self.answer.keep(output)
        if failure or self.scope.provider_error:
            self._fail(failure)
        elif self.sampler.suite.task_version is not None:
            self._remember()
        return output

    async def _unpack(self, output: Any, call: Caller) -> Any:
        if type(output) is tuple and len(output) == 2 and isinstance(output[1], Usage):
            output, usage = output
            seen = [_total(self.scope.calls, name) for name in ("input_tokens", "output_tokens")]
            # Usage that only repeats the calls that were seen is not spent twice.
            if seen[0] is None or seen != [usage.input_tokens, usage.output_tokens]:
                self.answer.calls.append(self.sampler.meter.usage_call(usage))
            elif usage.cost_usd is not None and _total(self.scope.calls, "cost_usd") is None:
                share_cost(self.scope.calls, usage.cost_usd)
        return (
            await gathered(output, call) if isinstance(output, GeneratorType | AsyncGeneratorType) else output
        )

    async def _grade(self, call: Caller, output: Any, sandbox: Any) -> None:
        case, scope, suite = self.job.case, self.scope, self.sampler.suite
        scope.role = "judge"
        for bound in self.sampler.grading.of(case):
            grader = bound.grader
            if self.over:
                return
            if grader.model and not suite.judge_failures and outcome_of(self.grades) == "fail":
                break
            if self.job.stored and suite.sandbox and bound.may_read_sandbox:
                self._keep_stored_grades(self.job.stored, bound)
                continue
            if not grader.quick and case is self.job.case:
                case = own_case(case)
            self.grading, scope.grader = bound, grader.name
            self.deadline = monotonic() + suite.timeout - scope.waited_s
            arguments: tuple[Any, ...] = (case, output)
            keywords = {"sample": self._sample(sandbox)} if bound.wants_sample else {}
            if bound.keywords is not None:
                known = {"case": case, "output": output, "expected": case.expect.get("output"), **keywords}
                arguments, keywords = (), {name: known[name] for name in bound.keywords}
            try:
                if grader.quick:
                    result = grader.function(*arguments, **keywords)
                else:
                    result = await call(grader.function, *arguments, **keywords)
                problem = scope.provider_error
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                problem = scope.provider_error or describe_error(error)
            if self.over:
                return
            if problem:
                scope.provider_error = None
                record_error(bound, problem, self.grades)
            elif result is not None:
                record(bound, result, self.grades, self.signals)
        self.grading = None

    def _keep_stored_grades(self, stored: dict[str, Any], bound: Bound) -> None:
        self.grades += [grade for grade in stored["grades"] or () if grade["source"] == bound.source]
        self.signals = {name: stored[name] for name in SIGNALS if stored[name] is not None} | self.signals

    def _sample(self, sandbox: Any) -> Sample:
        calls = [call for call in self.answer.calls + self.scope.calls if call.role == "task"]
        return Sample(
            self.job.sample,
            calls,
            self.answer.latency_ms or 0.0,
            _total(calls, "cost_usd"),
            sandbox,
            partial(self.sampler.baseline_output, self.job.case.id),
        )

    def _measure(self, ended: float) -> None:
        self.answer.latency_ms = self.scope.latency_ms((ended - self.started) * 1000)
        if self.scope.calls and not self.answer.calls:
            self.answer.replies = self.scope.replies()

    def _fail(self, error: str | None) -> None:
        cause = self.scope.provider_error
        self.answer.outcome = "provider_error" if cause else "task_error"
        self.answer.error = cause or error

    def _inputs_hash(self) -> str:
        return self.sampler.run.dataset.input_hash(self.job.row)

    def _task_key(self) -> str:
        suite, variant = self.sampler.suite, self.sampler.run.options.variant
        return fingerprint([suite.name, suite.task_version, variant, self._inputs_hash(), self.job.sample])

    def _recalled(self) -> dict[str, Any] | None:
        if self.sampler.suite.task_version is None:
            return None
        recorded = self.sampler.meter.recall_task(self._task_key())
        return orjson.loads(recorded) if recorded else None

    def _remember(self) -> None:
        """An output that cannot be rebuilt exactly is not kept: graders would see something else."""
        answer = self.answer
        if answer.output_type != "object":
            answer.replies = answer.replies or os.urandom(8).hex()
            calls = answer.calls + self.scope.calls
            whole = Answer(answer.output, answer.output_type, answer.latency_ms, answer.replies, calls)
            self.sampler.meter.record_task(self._task_key(), whole.dump(), self._inputs_hash())


def _total(calls: list[Call], name: str) -> Any:
    """Over the task's calls. Unknown if there were none, or if it is unknown for one that succeeded."""
    amounts = [
        getattr(call, name)
        for call in calls
        if call.role == "task" and (call.error is None or getattr(call, name) is not None)
    ]
    return sum(amounts) if amounts and None not in amounts else None
