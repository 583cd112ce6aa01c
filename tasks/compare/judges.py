"""What a run's judges add to its verdict: advice, pairwise results, and how far each can be trusted."""

from dataclasses import dataclass

from backslide.baseline.snapshot import Snapshot
from backslide.calibration.status import judge_statuses
from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.plan import alpha_after_pairwise
from backslide.gate.settings import Gate
from backslide.grade import JudgeStatus
from backslide.graders.judging.advice import about
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.compare.pairwise import weigh_pairwise

_PASS_RATES = "select source, pass_rate, cases from judge_metrics where run_id = ?"


@dataclass(frozen=True, slots=True)
class JudgeReview:
    notes: list[str]
    findings: list[Finding]  # Each one stands in the way of a pass.
    statuses: list[JudgeStatus]
    alpha: float | None  # What the pairwise tests leave for the gate's own. None if they take nothing.


def review_judges(
    suite: Suite, views: Views, snapshot: Snapshot, gate: Gate, *, has_baseline: bool
) -> JudgeReview:
    judges = [grader for grader in suite.named_graders() if grader.model]
    advice = about(
        judges, [row["model"] for row in snapshot.models if row["role"] == "task" and row["model"]]
    )
    notes, findings = weigh_pairwise(views, snapshot.run_id, judges, gate, has_baseline)
    fingerprints = {judge.name: snapshot.judge_fingerprint(judge.name) for judge in judges}
    rates = {
        row["source"]: (row["pass_rate"], row["cases"]) for row in views.rows(_PASS_RATES, snapshot.run_id)
    }
    statuses = judge_statuses(suite, fingerprints, rates)
    findings += [
        Finding(FindingKind.JUDGE, FindingStatus.UNDECIDED, status.message, measure=status.grader)
        for status in statuses
        if status.status == "poor"
    ]
    tested = has_baseline and any(judge.against_baseline for judge in judges)
    return JudgeReview(
        advice + notes, findings, statuses, alpha_after_pairwise(gate.alpha) if tested else None
    )
