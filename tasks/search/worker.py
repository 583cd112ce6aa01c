"""The process that samples one version. It answers each JSON line on its input with one on its output."""

import gc
import os
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import orjson

from backslide.calls.budget import Budget, Spend
from backslide.calls.record import Role
from backslide.options import UNGATED, Options
from backslide.states import Phase
from backslide.store.files import Store, new_id
from backslide.tasks.grading import describe_error
from backslide.tasks.sample.jobs import jobs_for
from backslide.tasks.sample.result import Result
from backslide.tasks.sample.sampler import Sampler
from backslide.tasks.sample.sinks import MemorySink
from backslide.tasks.search.messages import DrawnSample, DrawReply, DrawRequest, ServedModel
from backslide.tasks.search.suite import suite_at
from backslide.tasks.stage import prepare
from backslide.text.json import to_json
from backslide.text.keys import scrub_text

_ADVICE = "Run the same command with a higher --budget. What was paid for is kept for a day."


def _draw(sampler: Sampler, sink: MemorySink, request: DrawRequest) -> DrawReply:
    meter = sampler.meter
    meter.budget = Budget(request.budget, start=Spend(request.spent), advice=_ADVICE)
    sampler.draw(jobs_for(sampler.run, dict.fromkeys(request.cases, request.samples), Phase.FIRST))
    results = sink.take()
    calls = [
        call for each in results for call in each.calls if call.role != Role.VERSION_CHECK and not call.error
    ]
    return DrawReply(
        samples=list(map(_summarised, results)),
        models=list({ServedModel(call.model, call.served_model) for call in calls}),
        billed_usd=meter.billed_usd,
        unpriced=any(call.billed_usd is None for call in calls),
        over_budget=meter.budget.exhausted,
        error=meter.stopped,
    )


def _summarised(result: Result) -> DrawnSample:
    unmet = (
        f"{each.grader}: {each.error or each.reason or 'failed'}" for each in result.grades if not each.passed
    )
    error = _shortened(result.error or next(unmet, None))
    return DrawnSample(result.case_id, result.outcome, result.replies, error, _shortened(result.output))


def _shortened(text: str | None) -> str | None:
    return text and scrub_text(text)[:500]


def main(target: str, worktree: str, store: str) -> None:
    # The application keeps the usual three streams, and cannot reach the two that carry the conversation.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def answer(reply: DrawReply) -> None:
        answers.write(to_json(asdict(reply)) + b"\n")
        answers.flush()

    try:
        run = prepare(suite_at(target, Path(worktree)), Options(gating=UNGATED), Store(store), new_id())
    except (Exception, SystemExit) as error:
        return answer(DrawReply(error=f"it does not load: {describe_error(error)}"))
    sink = MemorySink()  # Nothing is stored, so nothing of a search can be taken for a run of the suite.
    with Sampler(run, sink) as sampler:
        answer(DrawReply())
        for line in requests:
            answer(_draw(sampler, sink, DrawRequest(**orjson.loads(line))))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
    gc.freeze()  # Spares the collection at exit.
