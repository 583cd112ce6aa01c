"""What the gate gives back."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from backslide.states import Verdict


class FindingKind(StrEnum):
    """What a finding is about."""

    OVERALL = auto()  # the pass rate over all cases
    CATEGORY = auto()
    CASE = auto()
    CHECK = auto()
    SCORE = auto()
    LIMIT = auto()  # on cost, latency or a dashboard rate
    THRESHOLD = auto()
    MUST_PASS = auto()
    RELAPSE = auto()  # a fixed bug that fails again
    COVERAGE = auto()  # too few samples were scored
    PAIRING = auto()  # too few cases can be compared
    GRADER = auto()  # a grader changed
    JUDGE = auto()  # a judge cannot be relied on
    PAIRWISE = auto()
    BASELINE = auto()  # there is none
    WEAR = auto()  # what a series of accepted edits has cost
    UNFINISHED = auto()


class FindingStatus(StrEnum):
    OK = auto()
    REGRESSED = auto()  # It blocks the run.
    UNDECIDED = auto()  # It makes the run inconclusive.
    WATCH = auto()  # It is reported, and does not affect the verdict.
    IMPROVED = auto()


@dataclass(slots=True)
class Finding:
    """One question that the gate asked, with its answer. Stored as a row of the `findings` view.

    There is always one `overall` finding and one `category` finding for each category with paired
    cases. A category's is `regressed` whenever any finding inside the category is.
    """

    kind: FindingKind
    status: FindingStatus
    message: str | None = None  # a plain sentence, for any status but ok
    category: str | None = None
    case_id: str | None = None
    measure: str | None = None  # the check, score or limit in question
    baseline_value: float | None = None
    value: float | None = None
    p_value: float | None = None  # one-sided and uncorrected, on the first samples
    deciding_drop: float | None = None  # from 0 to 1, on all samples drawn
    deciding_p: float | None = None

    def __post_init__(self) -> None:
        """Accept the plain strings of a stored row."""
        self.kind, self.status = FindingKind(self.kind), FindingStatus(self.status)


@dataclass(slots=True)
class Decision:
    findings: list[Finding] = field(default_factory=list)
    sensitivity: str | None = None  # in plain words, how small a regression this suite can catch

    @property
    def verdict(self) -> Verdict:
        statuses = {finding.status for finding in self.findings}
        if FindingStatus.REGRESSED in statuses:
            return Verdict.REGRESSION
        return Verdict.INCONCLUSIVE if FindingStatus.UNDECIDED in statuses else Verdict.PASS
