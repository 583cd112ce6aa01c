"""Turning the results of the tests into findings."""

from collections.abc import Iterator, Sequence

import numpy as np

from backslide.gate.comparison import ALL, ROUNDING
from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.exact import count_p, weighted_p
from backslide.gate.flips import flips_in_words
from backslide.gate.looks import Looks
from backslide.gate.questions import BLOCKING, DropQuestion
from backslide.text.format import fine_percent, p_value, points
from backslide.text.phrases import plural

_WHY = {
    "replay": "The model's replies were the same as in the baseline, so the cause is in the code.",
    "strict": "The gate is strict, so no test was made.",
    "unscored": "It would block if its unscored samples were failures.",
    "cut_short": "The second look was cut short before it could tell whether that is noise.",
    "capped": "The second look reached its cap before it could tell. Raise Gate(max_extra_samples=...).",
}


def describe(looks: Looks, case_ids: Sequence[str]) -> Iterator[Finding]:
    """The pass rate gets a finding overall and in each category. Checks, scores and cases get one if notable."""
    comparison = looks.comparison
    # A group may have been asked about twice, with and without probes. The gravest answer is told.
    by_gravity = sorted(
        looks.questions, key=lambda q: (q.answer in BLOCKING, q.answer != "cleared", q.of_probes)
    )
    asked = {(q.measure, q.category): q for q in by_gravity if q.scope in ("overall", "category")}
    groups = [(None, np.arange(len(comparison.category))), *enumerate(comparison.members)]
    outcome_status: dict[int | None, FindingStatus] = {}
    for measure in range(len(comparison.measures)):
        tally = comparison.tally(measure)
        gains = comparison.by_category(tally, -tally.drop) > comparison.allowed + ROUNDING
        for category, cases in groups:
            question = asked.get((measure, category))
            gained = category is None or gains[category]
            if measure and not (question or gained):
                continue
            finding = _group(looks, measure, category, cases, question, gained)
            if not measure:
                outcome_status[category] = finding.status
                yield finding
            elif _adds_anything(finding.status, outcome_status[category]):
                yield finding
    for question in looks.questions:
        about_one = question.scope in ("case", "relapse")
        if about_one and (found := _case(looks, question, case_ids[int(question.cases[0])])):
            yield found


def _adds_anything(status: FindingStatus, of_outcome: FindingStatus) -> bool:
    """Whether a check or score adds anything to what was said of the pass rate."""
    if status == FindingStatus.WATCH:
        return of_outcome in (FindingStatus.OK, FindingStatus.IMPROVED)
    return status != FindingStatus.OK and not status == of_outcome == FindingStatus.IMPROVED


def _group(
    looks: Looks,
    index: int,
    category: int | None,
    cases: np.ndarray,
    question: DropQuestion | None,
    gained: bool,
) -> Finding:
    comparison = looks.comparison
    measure, tally = comparison.measures[index], comparison.tally(index)
    scope = "overall" if category is None else "category"
    name = None if category is None else comparison.names[category]
    finding = Finding(
        FindingKind(measure.kind if index else scope), FindingStatus.OK, category=name, measure=measure.name
    )
    compared = cases[~np.isnan(tally.drop[cases])]
    if len(compared):
        finding.baseline_value = float(tally.old_mean[compared].mean())
        finding.value = float(tally.new_mean[compared].mean())
        finding.p_value = count_p(tally.counts.of(cases))
    subject = f"The {measure.kind} {measure.name}" if index else "The pass rate"
    subject += f" in {name}" if name is not None else " over all cases"
    first, past = comparison.drop(tally, cases)
    drop = comparison.drop(comparison.tally(index, ALL), cases)[0] if question and looks.extra else first
    change = f"{subject} dropped {points(drop)}" if drop > 0 else f"{subject} may have dropped"

    if question and question.answer in BLOCKING:
        finding.status, finding.deciding_drop, finding.deciding_p = (
            FindingStatus.REGRESSED,
            question.drop,
            question.p,
        )
        finding.message = f"{subject} dropped {points(question.drop)}{_blocked(question)}"
        finding.message += flips_in_words(looks.probing, index, cases) if question.of_probes else ""
    elif question and question.answer != "cleared" and not looks.blocked:
        finding.status, finding.message = FindingStatus.UNDECIDED, f"{change}. {_WHY[question.answer]}"
        finding.deciding_drop = drop if drop > 0 else None
    elif past and question:
        finding.status = FindingStatus.WATCH
        finding.deciding_drop = drop = max(drop, 0)
        cause = "a harmless edit" if question.of_probes else "noise"
        finding.message = f"{subject} dropped {points(drop)}, which {cause} could explain."
        if drop <= ROUNDING:
            finding.message = f"{subject} dropped on the first samples, but not on more."
        elif looks.blocked:  # It may include the cases that did block, and the gate has stopped drawing.
            finding.message = f"{subject} dropped {points(drop)}. The run is blocked without it."
        finding.message += flips_in_words(looks.probing, index, cases) if question.of_probes else ""
    elif gained and (level := looks.plan.level(measure.kind, scope)):
        gain, past = comparison.drop(tally._replace(drop=-tally.drop), cases)
        replayed = tally.better_replays[cases].sum() > 1 and not tally.worse_replays.any()
        if looks.probing.probed[cases].any() and not replayed:
            past = looks.is_large(tally._replace(drop=-tally.drop), cases)  # Fragile cases flip upwards too.
        if past and (replayed or weighted_p(tally.counts.of(cases).mirrored()).p <= level):
            better = plural(int((tally.drop[cases] < -ROUNDING).sum()), "case")
            finding.status = FindingStatus.IMPROVED
            finding.message = f"{subject} rose {points(gain)}, more than noise explains: {better} improved."
    return finding


def _case(looks: Looks, question: DropQuestion, case_id: str) -> Finding | None:
    comparison, case = looks.comparison, question.cases[0]
    measure, name = comparison.measures[question.measure], comparison.names[comparison.category[case]]
    blocked, relapse = question.answer in BLOCKING, question.scope == "relapse"
    if not blocked and not relapse and (question.answer == "cleared" or looks.blocked):
        return None
    tally = comparison.tally(question.measure, ALL)
    before, after = float(tally.old_mean[case]), float(np.nan_to_num(tally.new_mean[case]))
    kind = FindingKind(question.scope if measure.name is None else measure.kind)
    finding = Finding(kind, FindingStatus.WATCH, None, name, case_id, measure.name, before, after)
    subject = f"a fixed bug in {name}" if relapse else f"a case in {name}"
    subject = (
        f"The {measure.kind} {measure.name} of {subject}" if measure.name else f"The pass rate of {subject}"
    )
    change = f"{subject} fell from {fine_percent(before)} to {fine_percent(after)}"
    if blocked:
        finding.status, finding.deciding_drop, finding.deciding_p = (
            FindingStatus.REGRESSED,
            question.drop,
            question.p,
        )
        finding.message = change + _blocked(question)
    elif question.answer != "cleared" and not looks.blocked:
        finding.status = FindingStatus.UNDECIDED
        if np.isnan(tally.new_mean[case]) or after >= before:
            change = f"{subject} may have fallen"
        finding.message = f"{change}. {_WHY[question.answer]}"
    elif after < 0.5:
        finding.message = f"{change}, which noise could explain."
    else:
        return None
    return finding


def _blocked(question: DropQuestion) -> str:
    """The end of a sentence on a drop that blocks."""
    if question.answer != "proven":
        return f". {_WHY[question.answer]}"
    samples = f", on {question.sizes[question.look]} samples" if question.look else ""
    if samples and question.scope in ("overall", "category"):
        samples += " a case"
    p = f"p = {p_value(question.p)}" if question.p else "p < 1e-300"
    if question.of_probes:
        return f", more than noise or a harmless edit explains ({p})."
    return f", more than noise explains ({p}{samples})."


def roll_up(findings: list[Finding]) -> None:
    """A category is regressed, or else undecided, whenever something inside it is."""
    categories = {finding.category: finding for finding in findings if finding.kind == FindingKind.CATEGORY}
    causes = {
        FindingKind.CASE: "one of its cases",
        FindingKind.MUST_PASS: "a must-pass case",
        FindingKind.RELAPSE: "a bug that had been fixed",
        FindingKind.COVERAGE: "unscored samples",
    }
    for status, verb in ((FindingStatus.REGRESSED, "regressed"), (FindingStatus.UNDECIDED, "is undecided")):
        for inner in findings:
            outer = categories.get(inner.category)
            if outer and inner.status == status and outer.status not in (FindingStatus.REGRESSED, status):
                cause = causes.get(inner.kind, f"the {inner.kind} {inner.measure}")
                outer.status, outer.message = (
                    inner.status,
                    f"The category {inner.category} {verb}, because of {cause}.",
                )
                outer.deciding_drop, outer.deciding_p = inner.deciding_drop, inner.deciding_p
