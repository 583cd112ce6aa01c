"""What a run's pairwise grades say as a whole: the judge's position bias, and wins against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.plan import pairwise_level
from backslide.gate.settings import Gate
from backslide.grade import Grader
from backslide.graders.comparison import PositionBias
from backslide.store.views import Views

_WINS = """
    select * exclude (run_id, source) from pairwise_wins
    where run_id = ? and source = ?
    order by category nulls first
"""


@dataclass(frozen=True, slots=True)
class _Wins:
    """A row of the view `pairwise_wins`."""

    category: str | None
    won: int
    lost: int
    tied: int
    margin: float
    pairs: int
    first_twice: int
    second_twice: int

    def __str__(self) -> str:
        return f"cases won {self.won}, lost {self.lost}, tied {self.tied}"


def weigh_pairwise(
    views: Views, run_id: str, judges: Sequence[Grader], gate: Gate, has_baseline: bool
) -> tuple[list[str], list[Finding]]:
    """Notes for the report, and the findings that stand in the way of a pass."""
    notes, findings = [], []
    for judge in judges:
        rows = [_Wins(**row) for row in views.rows(_WINS, run_id, judge.name)]
        if rows and (whole := rows[0]).pairs:
            notes.append(
                f'"{judge.name}": {PositionBias(whole.pairs, whole.first_twice, whole.second_twice)}'
            )
        if not (has_baseline and judge.against_baseline):
            continue
        if not rows:
            message = (
                f'"{judge.name}" compared nothing: it needs the baseline\'s outputs in the store. Restore the '
                "store that holds them, or run the baseline's code there and name that run with --baseline."
            )
            findings.append(Finding(FindingKind.JUDGE, FindingStatus.UNDECIDED, message, measure=judge.name))
            continue
        notes.append(f'"{judge.name}" against the baseline: {whole}.')
        tested = rows[1:] if len(rows) == 2 else rows  # A single category is the whole suite.
        level = pairwise_level(gate.alpha, tests=len(tested) * sum(one.against_baseline for one in judges))
        findings += filter(None, (_sign_test(judge.name, wins, gate, level) for wins in tested))
    return notes, findings


def _sign_test(judge: str, wins: _Wins, gate: Gate, level: float) -> Finding | None:
    """Test for more losses than wins, since equally good outputs would lose as often as they win."""
    from scipy.special import bdtr

    if wins.lost <= wins.won:
        return None
    p_value, drop = float(bdtr(wins.won, wins.won + wins.lost, 0.5)), -wins.margin
    if p_value > level or drop <= gate.allowed_drop(wins.category):
        return None
    message = (
        f'"{judge}" prefers the baseline\'s outputs in {wins.category or "the suite as a whole"}, more than '
        f"chance explains: {wins} (p = {p_value:.2g})."
    )
    return Finding(
        FindingKind.PAIRWISE,
        FindingStatus.REGRESSED,
        message,
        wins.category,
        measure=judge,
        p_value=p_value,
        deciding_drop=drop,
    )
