"""The process that samples one commit. It answers each JSON line on its input with one on its output."""

import gc
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from backslide.calls.budget import Budget
from backslide.options import UNGATED, Options
from backslide.store.files import Store, new_id
from backslide.tasks.bisect.suite import suite_at
from backslide.tasks.sample.attempt import Job
from backslide.tasks.sample.grading import describe_error
from backslide.tasks.sample.sampler import Sampler
from backslide.tasks.stage import prepare
from backslide.text.json import to_json
from backslide.text.keys import scrub_text


class Probe(Sampler):
    """Hands its samples back and stores none, so that nothing of a bisect can be taken for a suite's run."""

    def draw(
        self, cases: list[str], samples: list[int], budget: float | None, spent: float
    ) -> dict[str, Any]:
        self.meter.budget = Budget(budget, None, 1.0, spent)
        self._rows: list[dict[str, Any]] = []
        self._models: set[tuple[str | None, str | None]] = set()
        self._unpriced = False
        dataset = self.run.dataset
        rows = dataset.frame["case_id"].is_in(cases).arg_true().to_list()
        found = zip(rows, dataset.cases(rows), strict=True)
        self._pool.run([Job(row, case, sample, "first") for row, case in found for sample in samples])
        return {
            "rows": self._rows,
            "models": list(self._models),
            "billed_usd": self.billed_usd,
            "unpriced": self._unpriced,
            "exhausted": self.meter.budget.exhausted,
            "error": self.stopped,
        }

    def land(self, row: dict[str, Any]) -> None:
        calls = [call for call in row.get("calls", ()) if call.role != "version_check" and not call.error]
        self._models.update((call.model, call.served_model) for call in calls)
        self._unpriced |= any(call.billed_usd is None for call in calls)
        unmet = (
            f"{grade['grader']}: {grade.get('error') or grade.get('reason') or 'failed'}"
            for grade in row.get("grades", ())
            if not grade.get("passed")
        )
        self._rows.append(
            {name: row.get(name) for name in ("case_id", "outcome", "replies")}
            | {
                "error": _shortened(row.get("error") or next(unmet, None)),
                "output": _shortened(row["output"]),
            }
        )


def _shortened(text: str | None) -> str | None:
    return text and scrub_text(text)[:500]


def main(target: str, worktree: str, store: str) -> None:
    # The application keeps the usual three streams, and cannot reach the two that carry the conversation.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def answer(value: dict[str, Any]) -> None:
        answers.write(to_json(value) + b"\n")
        answers.flush()

    try:
        run = prepare(suite_at(target, Path(worktree)), Options(gating=UNGATED), Store(store), new_id())
    except (Exception, SystemExit) as error:
        return answer({"error": f"it does not load: {describe_error(error)}"})
    with Probe(run) as probe:
        answer({"error": None})
        for line in requests:
            answer(probe.draw(**orjson.loads(line)))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        main(*sys.argv[1:])
    gc.freeze()  # Spares the collection at exit.
