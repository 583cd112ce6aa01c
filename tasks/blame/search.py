"""The steps of blame that draw samples, each only until its answer is clear."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import log, sqrt

from backslide.summary import Flip
from backslide.tasks.blame.edits import Undone
from backslide.tasks.blame.minimise import smallest_set
from backslide.tasks.search.samples import SampleSet, SampleSource, drop_p
from backslide.tasks.search.versions import DoesNotRun

_WITNESSES = 3  # cases that a search follows at once
_CLEAR = log(150)  # Wald's bound on the log likelihood ratio of one trial
_APART, _CONFIRMED = 0.005, 0.005  # levels of the exact test
_STORED_WEIGHT = (
    2  # The blocked run's rates count as so many samples. They chose the cases, so overstate the drop.
)
_MOST_IN_A_TRIAL, _MOST_IN_A_TEST = 40, 90  # samples of one version
_SERIES = 1000  # Sample numbers of different series never meet, so neither do their replies.
MOST_TRIALS = 150


class TooManyTrials(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Witnesses:
    """The cases that best tell the baseline's code from the broken one, with their pass rates at each."""

    good: dict[str, float]
    bad: dict[str, float]
    broken: SampleSet

    def log_ratio(self, case: str, samples: SampleSet) -> float:
        good, bad, (passes, count) = self.good[case], self.bad[case], samples.count(case)
        return passes * log(good / bad) + (count - passes) * log((1 - good) / (1 - bad))


@dataclass(frozen=True, slots=True)
class Cause:
    """Edits whose undoing brings cases back. `partners` are those without which they do no harm."""

    edits: Undone
    partners: Undone
    cases: list[str]
    p: float
    not_narrowed: str | None = None  # why a smaller set of the edits did not run


@dataclass
class Trials:
    """The samples of each version that was tried. A new series starts afresh, with new replies."""

    source: SampleSource[Undone]
    hunks: Sequence[int]  # of each edit
    on_trial: Callable[[Undone, bool | None], None] = lambda undone, passes: None
    series: int = 0
    tried: set[Undone] = field(default_factory=set)
    _samples: dict[tuple[int, Undone], SampleSet] = field(default_factory=lambda: defaultdict(SampleSet))
    _drawn: Counter[tuple[int, Undone]] = field(default_factory=Counter)
    failures: dict[Undone, str] = field(default_factory=dict)  # why each of these versions did not run

    @property
    def everything(self) -> Undone:
        return frozenset(range(len(self.hunks)))

    def samples(self, undone: Undone) -> SampleSet:
        return self._samples[self.series, undone]

    def draw(self, undone: Undone, cases: Iterable[str], each: int = 1) -> SampleSet:
        self.tried.add(undone)
        if len(self.tried) > MOST_TRIALS:
            raise TooManyTrials
        start = self.series * _SERIES + self._drawn[self.series, undone]
        self._drawn[self.series, undone] += each
        self.samples(undone).add(self.source.draw(undone, list(cases), range(start, start + each)))
        return self.samples(undone)

    def passes(self, undone: Undone, witnesses: Witnesses) -> bool | None:
        """Whether most witnesses are back in this version, by Wald's sequential test. None if it does not run."""
        if undone in self.failures:
            return None
        cases, samples = list(witnesses.good), self.samples(undone)
        drawn = 0
        while True:
            ratios = [witnesses.log_ratio(case, samples) for case in cases]
            split = max(ratios) >= _CLEAR and min(ratios) <= -_CLEAR  # They have different causes.
            if abs(sum(ratios)) >= _CLEAR or split or drawn >= _MOST_IN_A_TRIAL:
                break
            each = 1 if drawn or len(cases) > 1 else 2
            drawn += each * len(cases)
            try:
                failure = self.draw(undone, cases, each).unusable(witnesses.broken)
            except DoesNotRun as error:
                failure = error.reason
            if failure:
                self.failures[undone] = failure
                self.on_trial(undone, None)
                return None
        passes = 2 * sum(ratio > 0 for ratio in ratios) > len(cases) if split else sum(ratios) > 0
        if drawn:
            self.on_trial(undone, passes)
        return passes


def find_witnesses(trials: Trials, suspects: Sequence[Flip], undone: Undone) -> Witnesses | None:
    """Sample the baseline's code and the broken one, until some cases clearly tell them apart.

    Samples go to the cases that look best so far. The broken version has `undone` undone. If that is
    anything, a cause is known already, and only a case that is plainly still broken is followed.
    """
    good, bad = trials.samples(trials.everything), trials.samples(undone)

    def rates(flip: Flip) -> tuple[float, float]:
        sides = ((good.count(flip.case_id), flip.baseline_rate), (bad.count(flip.case_id), flip.pass_rate))
        before, after = (
            (passes + _STORED_WEIGHT * stored + 0.5) / (count + _STORED_WEIGHT + 1)
            for (passes, count), stored in sides
        )
        return before, after

    drawn = 0
    while drawn < _MOST_IN_A_TEST:
        known = {flip.case_id: rates(flip) for flip in suspects}
        gaps = {case: before - after for case, (before, after) in known.items()}
        best = max(gaps.values())
        if drawn and best < (0.45 if undone else 0.2):
            break
        cases = [case for case in sorted(gaps, key=lambda case: -gaps[case]) if gaps[case] >= 0.75 * best]
        cases = cases[: _WITNESSES if len(cases) >= _WITNESSES else 1]  # Two could tie.
        if drawn and min(good.count(case)[1] for case in cases) >= 2 and drop_p(good, bad, cases) <= _APART:
            # The cases were chosen for failing, so their rates when broken are taken a standard error higher.
            broken = {
                it: known[it][1] + sqrt(known[it][1] * (1 - known[it][1]) / (bad.count(it)[1] + 3))
                for it in cases
            }
            before = {it: known[it][0] for it in cases}
            return Witnesses(before, {it: min(broken[it], before[it] - gaps[it] / 2) for it in cases}, bad)
        drawn += len(cases)
        for version in (undone, trials.everything):
            trials.draw(version, cases)
        # The broken version may only crash: that can be the regression.
        for version, reason in ((undone, bad.unusable(bad)), (trials.everything, good.unusable(bad))):
            if reason and drawn > 1:
                raise DoesNotRun(version, reason)
    return None


def find_edits(trials: Trials, witnesses: Witnesses, undone: Undone) -> Undone:
    """Halve the edits down to a smallest set whose undoing brings the witnesses back."""
    candidates = sorted(trials.everything - undone)
    edits = smallest_set(candidates, lambda more: trials.passes(undone | more, witnesses), trials.hunks)
    trials.series += 1
    for edit in sorted(edits):  # One wrong trial adds an innocent edit, so each is checked on new samples.
        if len(edits) > 1 and trials.passes(undone | (edits - {edit}), witnesses):
            edits -= {edit}
    return edits


def confirm(trials: Trials, witnesses: Witnesses, undone: Undone, edits: Undone) -> float | None:
    """Test the change with and without the edits, on new samples. Give the p-value, or None if it fails."""
    trials.series += 1
    cases, p = list(witnesses.good), 1.0
    for drawn in range(len(cases), _MOST_IN_A_TEST + 1, len(cases)):
        try:
            without, with_them = (trials.draw(version, cases) for version in (undone | edits, undone))
        except DoesNotRun:
            return None
        p = drop_p(without, with_them, cases)
        if p <= _CONFIRMED or (drawn >= 24 and p > 0.4):
            break
    return p if p <= _CONFIRMED else None


def find_partners(trials: Trials, witnesses: Witnesses, undone: Undone, edits: Undone) -> Undone:
    """Find the edits that one edit needs in order to hurt. Undoing any of them would help as well."""

    def hurts(others: Undone) -> bool | None:
        passes = trials.passes(trials.everything - edits - others, witnesses)
        return None if passes is None else not passes

    if len(edits) > 1 or hurts(frozenset()) is not False:
        return frozenset()
    partners = smallest_set(sorted(trials.everything - undone - edits), hurts, trials.hunks)
    trials.series += 1
    return frozenset(edit for edit in partners if confirm(trials, witnesses, undone, frozenset([edit])))


def score_the_rest(trials: Trials, cases: Sequence[str], undone: Undone) -> SampleSet:
    """Draw one new sample of each case, with the culprits undone."""
    trials.series += 1
    return trials.draw(undone, cases)
