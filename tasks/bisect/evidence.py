"""What the samples of one commit say beside those of a good commit and a bad one."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log

import numpy as np

from backslide.tasks.bisect.result import CommitVerdict
from backslide.tasks.search.samples import SampleSet, drop_p

CLEAR = log(1000)  # Wald's bound on the log likelihood ratio, for about one wrong step in a thousand
WORSE, NO_WORSE = 0.001, 0.05  # levels of the exact test against the good commit
MOST_TELLING = 20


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
