"""What the gate gives back."""

from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["pass", "regression", "inconclusive"]
Status = Literal["ok", "regressed", "undecided", "watch", "improved"]


@dataclass(slots=True)
class Finding:
    """One question that the gate asked, with its answer. Stored as a row of the `findings` view.

    There is always one `overall` finding and one `category` finding for each category with paired
    cases. A category's is `regressed` whenever any finding inside the category is.
    """

    kind: str  # overall, category, case, check, score, limit, threshold, must_pass, relapse, replay, coverage
    status: Status
    message: str | None = None  # a plain sentence, for any status but ok
    category: str | None = None
    case_id: str | None = None
    measure: str | None = None  # the check, score or limit in question
    baseline_value: float | None = None
    value: float | None = None
    p_value: float | None = None  # one-sided and uncorrected, on the first samples
    deciding_drop: float | None = None  # from 0 to 1, on all samples drawn
    deciding_p: float | None = None


@dataclass(slots=True)
class Decision:
    findings: list[Finding] = field(default_factory=list)
    sensitivity: str | None = None  # in plain words, how small a regression this suite can catch

    @property
    def verdict(self) -> Verdict:
        statuses = {finding.status for finding in self.findings}
        if "regressed" in statuses:
            return "regression"
        return "inconclusive" if "undecided" in statuses else "pass"


def percent(share: float) -> str:
    return f"{round(share * 100, 1):g}%"


def points(share: float) -> str:
    size = round(share * 100, 1)
    return f"{size:g} point{'' if size == 1 else 's'}"
