"""A run's own verdict: the comparison with its baseline, and what else stands in the way of a pass."""

import os
from dataclasses import asdict, replace

from backslide.baseline.changes import served_in
from backslide.baseline.pairing import GraderChanges
from backslide.baseline.snapshot import INLINE, Snapshot, snapshot_of
from backslide.gate.decision import Finding
from backslide.report import Report
from backslide.tasks.compare.comparison import Comparison, unfinished
from backslide.tasks.compare.replays import code_is_random
from backslide.tasks.compare.versions import MIXED, changed_since, mixed_note
from backslide.tasks.finish import end
from backslide.tasks.run import Run
from backslide.tasks.sample.sampler import Sampler
from backslide.text.phrases import listed


def summarize(run: Run) -> Snapshot:
    """Read the run's outcomes back from the store."""
    return snapshot_of(run.views, run.run_id)


def judges_changed(run: Run, snapshot: Snapshot) -> bool:
    """Whether the baseline was graded by other judges, and by nothing else that has changed."""
    if run.baseline is None:
        return False
    judges = {bound.grader.name for bound in run.grading.graders if bound.grader.model}
    edited = GraderChanges.between(run.baseline, snapshot).edited
    return bool(edited) and {*judges, INLINE}.issuperset(edited)


def compare(run: Run, snapshot: Snapshot, sampler: Sampler) -> Report:
    """Test the run against its baseline, with a second look where a drop is suspicious."""
    gate = run.gate if run.options.gating.compare else replace(run.gate, threshold=None)
    comparison = Comparison(run.views, snapshot, run.baseline, gate, run.options.selection)
    comparison.details["not_regraded"] = run.not_regraded
    if run.options.gating.compare and not run.baseline and gate.threshold is None and _in_ci():
        message = (
            "There is neither a baseline nor a threshold, so nothing could fail this build. "
            f"Accept a run and commit {run.suite.baseline_file.name}, or give --threshold."
        )
        comparison.doubts.append(Finding("baseline", "undecided", message))
    if not (run.options.selection.partial or sampler.stopped):
        _note_idle_graders(run, snapshot)
    served = served_in(snapshot.models)
    mixed = changed_since(run.served_before, served)
    run.notes += [] if mixed else mixed_note(served)
    comparison.details["random_code"] = not mixed and code_is_random(run, snapshot, sampler.host)
    if any(bound.grader.model for bound in run.grading.graders):
        _weigh_judges(run, comparison)
    second_look = gate.second_look and not (run.source or sampler.stopped or mixed)
    decision, counts = comparison.decide(sampler.look_again if second_look else None)
    run.notes += sampler.notes
    if stopped := mixed or sampler.stopped:
        decision.findings.insert(0, unfinished(stopped))
    report = comparison.store(decision, counts, own=True, second_look=second_look)
    end(run, MIXED if mixed else "stopped" if stopped else "complete", stopped)
    return report


def _note_idle_graders(run: Run, snapshot: Snapshot) -> None:
    """A grader that only observes, for the dashboard, has no grades either, so signals excuse its kind."""
    samples, used = snapshot.evidence.samples, set(snapshot.evidence.grades["source"].unique())
    idle = [name for name in snapshot.graders if name not in used]
    if used and idle and not (len(idle) == 1 and samples["escalated"].count()):
        run.notes.append(f"These graders applied to no case, so they checked nothing: {listed(idle)}.")


def _weigh_judges(run: Run, comparison: Comparison) -> None:
    from backslide.calibration.status import judge_statuses
    from backslide.graders.comparison import is_relative
    from backslide.graders.judging.advice import about
    from backslide.tasks.compare.pairwise import ALPHA_SHARE, weigh_pairwise

    snapshot = comparison.run
    judges = [bound.grader for bound in run.grading.graders if bound.grader.model]
    run.notes += about(judges, [row["model"] for row in snapshot.models if row["role"] == "task"])
    notes, found = weigh_pairwise(run.views, run.run_id, judges, run.gate, run.baseline is not None)
    if run.baseline and any(map(is_relative, judges)):
        # The sign tests take their share out of the one allowance for false alarms.
        comparison.gate = replace(comparison.gate, alpha=(1 - ALPHA_SHARE) * run.gate.alpha)
        comparison.details["alpha"] = comparison.gate.alpha
    run.notes += notes
    comparison.doubts += found
    rows = run.views.rows(
        "select source, avg(pass_rate) as rate, count(pass_rate) as size from ("
        "select source, case_id, avg(passed::int) as pass_rate from ("
        "select source, case_id, bool_and(passed) as passed from raw.grades "
        "where run_id = ? and phase = 'first' group by source, case_id, sample"
        ") group by source, case_id) group by source having size > 0",
        run.run_id,
    )
    rulers = {judge.name: snapshot.ruler(judge.name) for judge in judges}
    rates = {row["source"]: (row["rate"], row["size"]) for row in rows if row["source"] in rulers}
    statuses = judge_statuses(run.suite, rulers, rates)
    comparison.details["judges"] = [asdict(status) for status in statuses]
    comparison.doubts += [
        Finding("judge", "undecided", status.message, measure=status.grader)
        for status in statuses
        if status.status == "poor"
    ]


def _in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")
