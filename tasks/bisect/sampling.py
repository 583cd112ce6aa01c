"""The steps of a bisect that draw samples, each until its answer is clear."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from backslide.tasks.bisect.evidence import MOST_TELLING, Ends, dropped, varying
from backslide.tasks.bisect.result import BisectStep, CommitVerdict
from backslide.tasks.search.samples import SampleSet, SampleSource, drop_p
from backslide.tasks.search.versions import DoesNotRun

MOST_SAMPLES = 128  # of one case at one commit, in one step
_ENOUGH = 4000  # samples at one commit, after which a comparison takes no further look
_FEW_CASES = 3
# A comparison has at most six looks, and so is wrong at most six times as often as its level says.
_SUSPECT, _APART, _CONFIRMED = 0.01, 0.0001, 0.002


@dataclass
class CommitPair:
    """Two commits on the same cases. `p` is the chance of so large a drop if they behave alike."""

    cases: list[str]
    before: SampleSet = field(default_factory=SampleSet)
    after: SampleSet = field(default_factory=SampleSet)
    p: float = 1.0

    @property
    def differs(self) -> bool:
        return self.p <= _CONFIRMED

    def ends(self) -> Ends:
        return Ends(self.cases, self.before, self.after)


def compare_ends(source: SampleSource[str], good: str, bad: str, cases: list[str]) -> CommitPair:
    """Check that the good commit beats the bad one today, and find the cases that tell them apart."""
    if len(cases) > _FEW_CASES:
        screened = _compare(source, good, bad, cases, _looks(0, 4), _SUSPECT)
        if screened.p > _SUSPECT:
            return screened
        cases = dropped(screened.before, screened.after, cases)[:MOST_TELLING]
    # The samples that picked the cases overstate their drop, so the rates come from new ones.
    return _compare(source, good, bad, cases, _looks(1, 8), _APART)


def try_commit(source: SampleSource[str], commit: str, ends: Ends, search: int = 0) -> BisectStep:
    """Sample a commit until it is clearly good or bad. Each `search` has samples of its own."""
    tally = SampleSet()
    try:
        for samples in _looks(1 + 2 * search, 4):
            tally.add(source.draw(commit, ends.cases, samples))
            if reason := tally.unusable(ends.bad):
                return BisectStep(commit, CommitVerdict.SKIPPED, reason=reason)
            if verdict := ends.verdict(tally):
                return BisectStep(commit, verdict, *tally.count())
    except DoesNotRun as error:
        return BisectStep(commit, CommitVerdict.SKIPPED, reason=error.reason)
    if verdict := ends.verdict(tally, last=True):
        return BisectStep(commit, verdict, *tally.count())
    return BisectStep(
        commit, CommitVerdict.SKIPPED, *tally.count(), reason="it is neither clearly good nor clearly bad"
    )


def confirm(source: SampleSource[str], before: str, after: str, ends: Ends, search: int = 0) -> CommitPair:
    """Test the last good commit against the first bad one, on samples that played no part in finding them."""
    return _compare(source, before, after, ends.cases, _looks(2 + 2 * search, 4), _CONFIRMED)


def _looks(series: int, first: int) -> Iterator[range]:
    """The sample numbers of each look, doubling the total. Series share no numbers, and so no replies."""
    start, done, total = series * MOST_SAMPLES, 0, first
    while total <= MOST_SAMPLES:
        yield range(start + done, start + total)
        done, total = total, 2 * total


def _compare(
    source: SampleSource[str], old: str, new: str, cases: list[str], looks: Iterator[range], level: float
) -> CommitPair:
    pair, active, drawn = CommitPair(cases), cases, 0
    for samples in looks:
        for commit, tally in ((old, pair.before), (new, pair.after)):
            tally.add(source.draw(commit, active, samples))
            # The later commit may only crash: that can be the regression.
            if reason := tally.unusable(tally if commit == new else None):
                raise DoesNotRun(commit, reason)
        pair.p, drawn = drop_p(pair.before, pair.after, cases), drawn + len(samples)
        if drawn >= 16 or drawn * len(cases) >= 100:
            active = varying(pair.before, pair.after, active)
        hopeless = drawn >= 32 and pair.p > 0.3
        if pair.p <= level or hopeless or not active or pair.after.count()[1] >= _ENOUGH:
            break
    return pair
