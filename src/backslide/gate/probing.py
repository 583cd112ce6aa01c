"""The looks that are made on probes: is a drop more than a harmless edit would cause?

Probes go first to the cases that fell. Only if a harmless edit still explains those badly is their whole
group probed, to measure its drop and to make the exact test.
"""

from collections.abc import Callable, Iterator

import numpy as np

from backslide.gate.churn import Churn, Seen
from backslide.gate.comparison import ROUNDING, Comparison
from backslide.gate.exact import Counts, weighted_p
from backslide.gate.measure import MOST_PROBES, UNSCORED, SampleRows
from backslide.gate.plan import Plan, look_share
from backslide.gate.questions import DropQuestion

#: Given how many probes each case has and should have, returns each measure's new ones, or None if cut short.
DrawProbes = Callable[[np.ndarray, np.ndarray], list[SampleRows] | None]

SUSPECT_CHANCE = 0.15  # that a case broke. Above this it gets further probes of its own.
# Odds for harm, as multiples of those needed to block:
GIVE_UP_ODDS = 0.004  # Below this a question is cleared.
SKIM_ODDS = 0.04  # Above this the whole group gets its first few probes,
WIDEN_ODDS = 0.1  # and above this its further ones.
SURE_ODDS = 30  # Above this a group is blocked before it and its suspects have had all their probes.
SUSPECT_RATE = 0.4  # in the baseline. A case below it has too little to lose to be worth them.
PLAUSIBLE_DROP = 0.7  # of `max_drop`. A drop that is estimated below this is not followed up.


class ProbeLooks:
    """`probed` marks the cases whose drop must also show under probes."""

    def __init__(self, comparison: Comparison, plan: Plan, probed: np.ndarray) -> None:
        self.comparison, self.plan, self.probed = comparison, plan, probed
        self.have = np.zeros(len(probed), int)
        self._churn: dict[int, Churn] = {}
        self._seen: dict[int, tuple[Seen, Seen]] = {}

    def ask(self, measure: int) -> Iterator[DropQuestion]:
        """Ask of each group in which a probed case fell. Lucky gains beside it may hide that in the rate."""
        comparison = self.comparison
        tally, kind = comparison.tally(measure), comparison.measures[measure].kind
        for category in np.unique(comparison.category[self.probed & (tally.drop > ROUNDING)]).tolist():
            cases = comparison.members[category]
            level = self.plan.level(kind, "category", probed=True)
            sizes = self.plan.probe_sizes(len(cases))
            yield DropQuestion(measure, "category", category, cases, level, sizes, of_probes=True)
        cases, level = np.arange(len(self.probed)), self.plan.level(kind, "overall", probed=True)
        if level and self.probed.any() and comparison.drop(tally, cases)[1]:
            sizes = self.plan.probe_sizes(len(cases))
            yield DropQuestion(measure, "overall", None, cases, level, sizes, of_probes=True)

    def look(self, question: DropQuestion, want: np.ndarray | None) -> None:
        """Settle the question, or else raise `want` to the probes that its cases should have next.

        Without `want` nothing more can be drawn, so it is settled.
        """
        cases = self.comparison.gated(self.comparison.tally(question.measure), question.cases)
        probed = cases[self.probed[cases]]
        if not len(probed):
            question.answer = "cleared"
            return
        allowed = float(self.comparison.allowed[self.comparison.category[cases]].mean())
        # Enough broken cases to matter, and a few more.
        broken_share = min(0.2, max(4 / len(probed), 1.6 * allowed))
        churn = self._churn_of(question.measure)
        weighed = churn.weigh(probed, broken_share)
        kind, have = self.comparison.measures[question.measure].kind, self.have[probed]
        odds = weighed.odds / self.plan.odds_needed(kind, question.scope)
        if self._only_firm_cases_broke(question.measure):
            odds = max(odds, 1)
        question.look = int(np.searchsorted(question.sizes, have.min(), "right")) - 1
        last = question.look == len(question.sizes) - 1
        fell = self.comparison.tally(question.measure).drop[cases] > ROUNDING
        suspect = fell[self.probed[cases]] & (weighed.broken > SUSPECT_CHANCE) & (have < MOST_PROBES)
        suspect &= self.seen(question.measure)[0].rate[probed] >= SUSPECT_RATE

        seen = self._drops(question.measure, cases)
        drops = seen.copy()
        drops[self.probed[cases]] *= weighed.real
        question.drop = float(drops.mean())
        # Before the last look the drop must be clearly past the limit, as more probes would still move it.
        margin = 0 if last else 2 * drops.std() / len(drops) ** 0.5
        # Until the cases that rose have been probed, their gains may be luck.
        at_stake = question.drop if question.look and odds < 1 else drops.clip(0).mean()
        sure = odds >= (1 if want is None or (last and not suspect.any()) else SURE_ODDS)
        if (
            sure
            and question.drop - margin > allowed + ROUNDING
            and self._exact_test_rejects(question, probed)
        ):
            question.answer = "proven"
        elif (
            want is None
            or odds < GIVE_UP_ODDS * churn.churniness
            or seen[fell].clip(0).sum() / len(cases) <= PLAUSIBLE_DROP * allowed
        ):
            question.answer = "cleared"
        elif suspect.any() and (last or odds < SURE_ODDS or not have[suspect].all()):
            further = np.clip(2 * have[suspect], 1, MOST_PROBES)
            want[probed[suspect]] = np.maximum(want[probed[suspect]], further)
        elif (
            not last
            and odds >= (WIDEN_ODDS if question.look else SKIM_ODDS)
            and at_stake > PLAUSIBLE_DROP * allowed
        ):
            want[probed] = np.maximum(want[probed], question.sizes[question.look + 1])
        else:
            question.answer = "cleared"

    def draw(self, draw: DrawProbes, want: np.ndarray) -> bool:
        """Draw one round. False if it was cut short, or if none of it was scored."""
        drawn = draw(self.have, want)
        if drawn is None:
            return False
        for measure, rows in zip(self.comparison.measures, drawn, strict=True):
            measure.new_probes = measure.new_probes.plus(rows)
        changed, self.have = np.flatnonzero(want > self.have), want
        self._seen.clear()
        for index, churn in self._churn.items():
            new = self.seen(index)[1]
            churn.update(new, changed[new.samples[changed] > 0])
        return bool((drawn[0].value != UNSCORED).any())

    def unanswered(self, question: DropQuestion) -> bool:
        """Whether some case has had several probes, and errors left most of them unscored."""
        rows = self.comparison.measures[question.measure].new_probes
        lost = np.bincount(rows.case[rows.value == UNSCORED], minlength=len(self.have))[question.cases]
        return bool(((lost >= 4) & (lost > self.have[question.cases] / 2)).any())

    def seen(self, index: int) -> tuple[Seen, Seen]:
        """Both sides' first samples and probes, of the probed cases."""
        if index not in self._seen:
            measure = self.comparison.measures[index]
            old, new = (
                Seen(*self._sums(own, 0), *self._sums(extra, MOST_PROBES))
                for own, extra in ((measure.old, measure.old_probes), (measure.new, measure.new_probes))
            )
            self._seen[index] = old, new
        return self._seen[index]

    def _only_firm_cases_broke(self, measure: int) -> bool:
        """Whether every case whose first samples moved was firm, and has failed every sample and probe since.

        A harmless edit flips fragile cases before firm ones, so it does not explain that.
        """
        old, new = self.seen(measure)
        moved = np.abs(old.passes * new.samples - new.passes * old.samples) > ROUNDING
        return bool(moved.any() and (old.firm & (new.rate == 0))[moved].all())

    def _sums(self, rows: SampleRows, most: int) -> tuple[np.ndarray, np.ndarray]:
        kept = (rows.value != UNSCORED) & (rows.needs <= most) & self.probed[rows.case]
        case, cases = rows.case[kept], len(self.probed)
        return np.bincount(case, rows.value[kept], cases), np.bincount(case, minlength=cases)

    def _churn_of(self, measure: int) -> Churn:
        if measure not in self._churn:
            self._churn[measure] = Churn(*self.seen(measure))
        return self._churn[measure]

    def _drops(self, measure: int, cases: np.ndarray) -> np.ndarray:
        """Each case's drop over samples and probes together. One that has no new probe keeps its plain drop."""
        old, new = (side.of(cases) for side in self.seen(measure))
        return np.where(new.probes > 0, old.rate - new.rate, self.comparison.tally(measure).drop[cases])

    def _exact_test_rejects(self, question: DropQuestion, cases: np.ndarray) -> bool:
        """A case's first samples and its probes are two strata of the test. Both sides give the same probes."""
        own = self.comparison.tally(question.measure).counts.of(cases)
        measure = self.comparison.measures[question.measure]
        probes = measure.probe_counts(len(self.probed), question.sizes[question.look]).of(cases)
        question.p = weighted_p(Counts(*map(np.concatenate, zip(own, probes, strict=True)))).p
        return question.p <= question.level * look_share(question.look, len(question.sizes)) * (1 + ROUNDING)
