"""What a run's pairwise grades say as a whole: the judge's position bias, and wins against the baseline."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from backslide.gate.decision import Finding
from backslide.gate.settings import Gate
from backslide.grade import Grader
from backslide.graders.comparison import is_relative, position_bias, preference
from backslide.store.views import Views

#: The share of the gate's alpha that the sign tests of all judges spend. The gate's own tests get the rest.
ALPHA_SHARE = 0.2

_REASONS = """
    select category, case_id, reason
    from raw.grades
    where run_id = ? and source = ? and phase = 'first' and reason is not null
"""


def weigh_pairwise(
    views: Views, run_id: str, judges: Sequence[Grader], gate: Gate, has_baseline: bool
) -> tuple[list[str], list[Finding]]:
    """Notes for the report, and the findings that stand in the way of a pass."""
    notes, findings = [], []
    for judge in judges:
        rows = views.rows(_REASONS, run_id, judge.name)
        if (bias := position_bias(row["reason"] for row in rows)).pairs:
            notes.append(f'"{judge.name}": {bias}')
        if not (has_baseline and is_relative(judge)):
            continue
        scores = defaultdict(list)
        for row in rows:
            if (score := preference(row["reason"])) is not None:
                scores[row["category"], row["case_id"]].append(score)
        if not scores:
            message = (
                f'"{judge.name}" compared nothing: it needs the baseline\'s outputs in the store. Restore the '
                "store that holds them, or run the baseline's code there and name that run with --baseline."
            )
            findings.append(Finding("judge", "undecided", message, measure=judge.name))
            continue
        margins: dict[str | None, list[float]] = defaultdict(list)
        for (category, _), seen in scores.items():
            for group in (None, category):
                margins[group].append(2 * fmean(seen) - 1)
        notes.append(f'"{judge.name}" against the baseline: {_record(margins[None])}.')
        if len(margins) == 2:  # One category is the whole suite.
            del margins[None]
        level = ALPHA_SHARE * gate.alpha / len(margins) / sum(map(is_relative, judges))
        tested = (_sign_test(judge.name, group, values, gate, level) for group, values in margins.items())
        findings += filter(None, tested)
    return notes, findings


def _sign_test(
    judge: str, category: str | None, margins: list[float], gate: Gate, level: float
) -> Finding | None:
    """Equally good outputs lose as often as they win. A case counts once, however many samples it has."""
    from scipy.special import bdtr

    won, lost = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
    if lost <= won:
        return None
    p_value, drop = float(bdtr(won, won + lost, 0.5)), -fmean(margins)
    if p_value > level or drop <= gate.allowed_drop(category):
        return None
    message = (
        f'"{judge}" prefers the baseline\'s outputs in {category or "the suite as a whole"}, more than chance '
        f"explains: {_record(margins)} (p = {p_value:.2g})."
    )
    return Finding(
        "pairwise", "regressed", message, category, measure=judge, p_value=p_value, deciding_drop=drop
    )


def _record(margins: list[float]) -> str:
    won, lost = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
    return f"cases won {won}, lost {lost}, tied {len(margins) - won - lost}"
