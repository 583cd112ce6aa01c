"""The paired cases of two runs, as arrays."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from backslide.gate.exact import Counts
from backslide.gate.measure import FEWEST_PROBES, UNSCORED, CaseTallies, Measure, SampleRows, means
from backslide.gate.plan import Plan
from backslide.gate.settings import Gate

ROUNDING = 1e-9  # so that a drop of exactly `max_drop` is not past it
ALL = np.inf  # as a look's size: every sample drawn so far


@dataclass(slots=True)
class Comparison:
    """Cases and categories are known by their index. The first measure is the outcome."""

    gate: Gate
    names: list[str]  # of the categories
    category: np.ndarray  # of each case
    bug: np.ndarray
    measures: list[Measure]
    random_code: bool = False
    members: list[np.ndarray] = field(init=False)  # the cases of each category
    allowed: np.ndarray = field(init=False)  # each category's `max_drop`, from 0 to 1
    open_bug: np.ndarray = field(init=False)
    _tallies: dict[tuple[int, float, bool], CaseTallies] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        ends = np.cumsum(np.bincount(self.category, minlength=len(self.names)))
        self.members = np.split(np.argsort(self.category, kind="stable"), ends[:-1])
        self.allowed = np.array([self.gate.allowed_drop(name) for name in self.names])
        self.open_bug = self.bug & ~(self.tally(0).old_mean > 0.5)

    def plan(self, can_draw: bool) -> Plan:
        cases, outcome = len(self.category), self.measures[0]
        families = Counter[str](measure.kind for measure in self.measures)
        families.update(relapse=int(self.bug.sum()), limit=len(self.gate.limits))
        old, new = (int(np.bincount(side.case, minlength=1).max()) for side in (outcome.old, outcome.new))
        cap = Plan.cap_for(self.gate, len(outcome.new.case)) if can_draw else 0
        return Plan(self.gate.alpha, families, cases, len(self.names), old, new, cap)

    def probed(self) -> np.ndarray:
        """Which cases have probes in the baseline and may be judged by them.

        A bug case may not. Nor may a case that replayed the baseline's replies, as its prompt has not changed.
        """
        outcome, cases = self.measures[0], len(self.category)
        scored = outcome.old_probes.case[outcome.old_probes.value != UNSCORED]
        replayed = np.bincount(outcome.new.case[outcome.new.twin >= 0], minlength=cases) > 0
        return (np.bincount(scored, minlength=cases) >= FEWEST_PROBES) & ~self.bug & ~replayed

    def add(self, drawn: list[SampleRows]) -> None:
        """Take in second-look samples, one `SampleRows` for each measure."""
        for measure, rows in zip(self.measures, drawn, strict=True):
            measure.new = measure.new.plus(rows)
        self._tallies = {key: tally for key, tally in self._tallies.items() if key[1] == 0}

    def tally(self, measure: int, size: float = 0, worst: bool = False) -> CaseTallies:
        """A measure on the first `size` samples of each case, or on the first phase (0)."""
        key = (measure, size, worst)
        if key not in self._tallies:
            self._tallies[key] = self.measures[measure].tally(len(self.category), size, worst)
        return self._tallies[key]

    def counts(self, tally: CaseTallies, cases: np.ndarray) -> Counts:
        """The counts for the deciding test. An open bug's passes are moved to the new run, so it cannot block.

        Leaving it out would select cases by their luck in the baseline, and bias the test.
        """
        old_passes, old, new_passes, new = tally.counts.of(cases)
        moved = np.minimum(old_passes, new - new_passes) * self.open_bug[cases]
        return Counts(old_passes - moved, old, new_passes + moved, new)

    def gated(self, tally: CaseTallies, cases: np.ndarray) -> np.ndarray:
        """Those of `cases` that count towards a drop."""
        return cases[~np.isnan(tally.drop[cases]) & ~self.open_bug[cases]]

    def drop(self, tally: CaseTallies, cases: np.ndarray) -> tuple[float, bool]:
        """The mean drop of some cases, and whether it is past the mean of their `max_drop`."""
        cases = self.gated(tally, cases)
        if not len(cases):
            return 0.0, False
        drop = float(tally.drop[cases].mean())
        return drop, bool(drop > self.allowed[self.category[cases]].mean() + ROUNDING)

    def by_category(self, tally: CaseTallies, values: np.ndarray) -> np.ndarray:
        """The mean of one value a case, over the cases of each category that count towards a drop."""
        cases = self.gated(tally, np.arange(len(self.category)))
        return means(self.category[cases], values[cases], len(self.names))
