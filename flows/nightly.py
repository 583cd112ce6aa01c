"""The nightly flow: a canary, then the full suite with its hold-out, its report, and word of any problem."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from backslide.atomic import write_text
from backslide.errors import InputError
from backslide.flows.deployments import Job
from backslide.flows.evaluate import evaluate_with
from backslide.flows.runtime.steps import Steps
from backslide.report import Report
from backslide.reports import wording
from backslide.store.compaction import compact
from backslide.store.files import Store
from backslide.store.runs import complete_runs
from backslide.suite import Suite
from backslide.suite_file import load_suite
from backslide.tasks.run import Run
from backslide.tasks.sample.sampler import Sampler
from backslide.tasks.scheduled import canary
from backslide.tasks.scheduled.notify import Problem, crash, notify
from backslide.tasks.scheduled.state import own_folder, turn
from backslide.tasks.scheduled.watch import mark_handled, was_handled

_RUNS_SEARCHED = 200
TRIGGERED_BY = {"schedule": "The nightly run", "model_changed": "The run after a change of model"}


@dataclass(frozen=True, slots=True)
class Night:
    report: Report
    page: Path
    problem: Problem | None


def nightly(steps: Steps, job: Job, trigger: str = "schedule", change: str = "") -> Night | None:
    """None if the event's `change` has had its run already."""
    store = Store(job.store, create=True)
    try:
        suite = load_suite(job.suite)
        with turn(store, suite.name):
            if change and was_handled(store, suite.name, change):
                return None
            options = job.options(
                holdout=True,
                trigger=trigger,
                fresh=trigger == "model_changed",
                direct=type(steps) is Steps,
            )
            report = evaluate_with(steps, suite, options, first=_renew_recordings)
            if change:
                mark_handled(store, suite.name, change)
        page = steps.call(write_page, report, retries=1)
        problem = problem_of(report, suite, page)
    except Exception as error:
        steps.call(notify, store, job.suite, crash(job.suite, "an unattended run", error), job.notify)
        raise
    steps.call(notify, store, job.suite, problem, job.notify)
    with suppress(InputError, OSError):  # Tomorrow's will do.
        steps.call(compact, store)
    return Night(report, page, problem)


def _renew_recordings(steps: Steps, run: Run, sampler: Sampler) -> None:
    """Decide, before the run's other samples are drawn, which recordings they may still replay."""
    recordings, began = sampler.meter.recordings, time.time()
    recorded = steps.call(canary.recorded_cases, run, recordings)
    if recorded.is_empty():
        return
    changed = run.options.trigger == "model_changed"
    if not changed:
        chosen = canary.choose_canary(recorded, run.dataset.frame)
        old = steps.call(canary.replay_canary, run, chosen)
        new = steps.call(canary.redraw_canary, run, chosen, sampler)
        shift = steps.call(canary.find_shift, old, new)
        changed = shift is not None
        run.notes.append(
            canary.CUT_SHORT if sampler.stopped and not changed else canary.account(old, new, shift)
        )
    oldest_kept = began if changed else began - canary.WEEK_S
    steps.call(recordings.retire, drawn_before=oldest_kept, input_hashes=recorded["input_hash"])


def write_page(report: Report) -> Path:
    """Keep the run's HTML report in the store."""
    from backslide.reports.html import render

    page = own_folder(report.store, "reports") / f"{report.run_id}.html"
    write_text(page, render(report))
    return page


def problem_of(report: Report, suite: Suite, page: Path) -> Problem | None:
    summary = report.to_dict()
    if report.verdict == "pass":
        if summary["baseline_run_id"] or suite.gate.threshold is not None:
            return None
        advice = f"Nothing could fail this run. Take it as the baseline: backslide accept {suite.file}"
        return Problem("no baseline", f"{suite.name}: COULD NOT TELL, with no baseline", advice)
    status = "regressed" if report.verdict == "regression" else "undecided"
    causes = [finding for finding in summary["findings"] if finding["status"] == status]
    places = {str(cause.get("category") if status == "regressed" else cause["kind"]) for cause in causes}
    commit = f" on commit {summary['git_commit'][:12]}" if summary["git_commit"] else ""
    lines = [
        *map(wording.one_line, wording.findings(summary, status)[:4]),
        *(note for note in summary["notes"] if note.startswith(canary.FIRED)),
        f"{TRIGGERED_BY.get(summary['trigger'], 'A run')}{commit}: backslide show {report.run_id}",
        f"Report: {page}",
    ]
    # The same trouble is news again after any full run has passed.
    recent = islice(complete_runs(report.store, suite.name, full=True), _RUNS_SEARCHED)
    last_pass = next((run.run_id for run in recent if run.verdict == "pass"), None)
    return Problem(
        [report.verdict, summary["baseline_run_id"], sorted(places - {"None"}), last_pass],
        f"{suite.name}: {wording.VERDICTS[report.verdict]} {wording.headline(summary)}",
        "\n".join(lines),
    )
