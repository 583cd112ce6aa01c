"""The samples of one commit, and what they say beside those of a good commit and a bad one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from backslide.gate.exact import Counts, weighted_p
from backslide.states import SCORED, Outcome
from backslide.tasks.bisect.messages import CommitSample
from backslide.tasks.bisect.result import CommitVerdict

CLEAR = log(1000)  # Wald's bound on the log likelihood ratio, for about one wrong step in a thousand
WORSE, NO_WORSE = 0.001, 0.05  # levels of the exact test against the good commit
MOST_TELLING = 20


class SampleSet:
    """The samples of one commit, by case. Samples that replay the same model replies count once."""

    def __init__(self, rows: Iterable[CommitSample] = ()) -> None:
        self._scored: dict[str, list[CommitSample]] = defaultdict(list)
        self._replies: set[tuple[str, str | None]] = set()
        self.unscored: list[CommitSample] = []
        self.add(rows)

    def add(self, rows: Iterable[CommitSample]) -> None:
        for row in rows:
            key = (row.case_id, row.replies)
            if row.outcome not in SCORED:
                self.unscored.append(row)
            elif row.replies is None or key not in self._replies:
                self._replies.add(key)
                self._scored[row.case_id].append(row)

    def rows(self, cases: Iterable[str] | None = None) -> list[CommitSample]:
        return [
            row for case in (list(self._scored) if cases is None else cases) for row in self._scored[case]
        ]

    def count(self, *cases: str) -> tuple[int, int]:
        """Passes and scored samples, of these cases or of all."""
        rows = self.rows(cases or None)
        return sum(row.outcome == Outcome.PASS for row in rows), len(rows)

    def rate(self, case: str) -> float:
        """The case's pass rate, with half a pass and half a failure added (Jeffreys) so it is never 0 or 1."""
        passes, samples = self.count(case)
        return (passes + 0.5) / (samples + 1)

    def crashes(self) -> set[str]:
        """The errors that the task raised, without locations and numbers, which differ between commits."""
        errors = (row.error or "" for row in self.rows() if row.outcome == Outcome.TASK_ERROR)
        return {re.sub(r" \([^()]*, line \d+\)$|\d+", "", error) for error in errors}

    def unusable(self, bad: "SampleSet | None" = None) -> str | None:
        """Why these samples cannot judge their commit, or None. Crashes that `bad` has too count as failures."""
        rows = self.rows()
        errors = [row for row in self.unscored if row.outcome != Outcome.UNGRADED]
        if not rows or len(errors) > len(rows):
            cause = errors[0].error if errors else "No check applied."
            return f"its samples could not be scored: {cause}"
        if all(row.outcome == Outcome.TASK_ERROR for row in rows) and not (
            bad and self.crashes() & bad.crashes()
        ):
            return f"it only crashes: {rows[0].error}"
        return None


def drop_p(before: SampleSet, after: SampleSet, cases: Sequence[str]) -> float:
    """The gate's exact test: the chance of such a drop if the two commits behave alike."""
    counts = np.array([(*before.count(case), *after.count(case)) for case in cases])
    return weighted_p(Counts(*counts.T)).p


def varying(good: SampleSet, bad: SampleSet, cases: Sequence[str]) -> list[str]:
    """The cases that have both passed and failed. Drawing more of only these keeps the exact test valid."""
    totals = {case: np.add(good.count(case), bad.count(case)) for case in cases}
    return [case for case, (passes, samples) in totals.items() if 0 < passes < samples]


def dropped(good: SampleSet, bad: SampleSet, cases: Sequence[str]) -> list[str]:
    """The cases that fell at least half as far as the one that fell most, worst first."""
    gaps = {case: good.rate(case) - bad.rate(case) for case in cases}
    least = max(gaps.values()) / 2
    return sorted((case for case in cases if gaps[case] >= least > 0), key=lambda case: -gaps[case])


@dataclass(frozen=True, slots=True)
class Ends:
    """The cases that tell the good commit from the bad one, with fresh samples of them at each."""

    cases: list[str]
    good: SampleSet
    bad: SampleSet

    def verdict(self, tally: SampleSet, *, last: bool = False) -> CommitVerdict | None:
        """Good or bad, or None while it is unclear. A commit with only a part of the drop is bad too."""
        ratio, p = self._log_ratio(tally), drop_p(self.good, tally, self.cases)
        if ratio <= -CLEAR or p <= WORSE:
            return CommitVerdict.BAD
        return CommitVerdict.GOOD if ratio >= CLEAR and (last or p > NO_WORSE) else None

    def _log_ratio(self, tally: SampleSet) -> float:
        """The log likelihood ratio of the good commit's pass rates to the bad one's (Wald, 1945)."""
        total = 0.0
        for case in self.cases:
            good, bad, (passes, samples) = self.good.rate(case), self.bad.rate(case), tally.count(case)
            if good > bad:
                total += passes * log(good / bad) + (samples - passes) * log((1 - good) / (1 - bad))
        return total
