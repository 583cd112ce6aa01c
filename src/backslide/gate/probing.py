"""The looks that are made on probes: is a drop more than a harmless edit would cause?

Probes go first to the cases that fell. Only if a harmless edit still explains those badly is their whole
group probed, to measure its drop and to make the exact test.
"""

from collections.abc import Callable, Iterator

import numpy as np

from backslide.gate.churn import Churn, Seen
from backslide.gate.comparison import ROUNDING, Comparison
from backslide.gate.exact import Counts, weighted_p
from backslide.gate.measure import BASELINE_PROBES, MOST_PROBES, UNSCORED, SampleRows
from backslide.gate.plan import Plan, look_share
from backslide.gate.questions import DropQuestion

#: Given how many probes each case has and should have, returns each measure's new ones, or None if cut short.
DrawProbes = Callable[[np.ndarray, np.ndarray], list[SampleRows] | None]

GIVE_UP_ODDS = 0.3  # for harm in one of six categories. Below this a question is cleared.
SUSPECT_CHANCE = 0.15  # that a case broke. Above this it gets further probes of its own.
WIDEN_ODDS = 0.3  # of the odds needed to block. Above this the whole group is probed.
SKIM_ODDS = 0.04  # of the odds needed to block. Above this the whole group gets its first few probes.
PLAUSIBLE_DROP = 0.7  # of `max_drop`. A drop that is estimated below this is not followed up.


class ProbeLooks:
    """`probed` marks the cases whose drop must also show under probes."""

    def __init__(self, comparison: Comparison, plan: Plan, probed: np.ndarray) -> None:
        self.comparison, self.plan, self.probed = comparison, plan, probed
        self.have = np.zeros(len(probed), int)
        self._churn: dict[int, Churn] = {}
        self._seen: dict[tuple[int, int], tuple[Seen, Seen]] = {}

    def ask(self, measure: int) -> Iterator[DropQuestion]:
        """Ask of each group in which a probed case fell, unless the group as a whole rose."""
        comparison = self.comparison
        tally, kind = comparison.tally(measure), comparison.measures[measure].kind
        for category in np.unique(comparison.category[self.probed & (tally.drop > ROUNDING)]).tolist():
            cases = comparison.members[category]
            if comparison.drop(tally, cases)[0] > -ROUNDING:
                level = self.plan.level(kind, "category", probed=True)
                sizes = self.plan.probe_sizes(len(cases))
                yield DropQuestion(measure, "category", category, cases, level, sizes, of_probes=True)
        cases, level = np.arange(len(self.probed)), self.plan.level(kind, "overall", probed=True)
        if level and self.probed.any() and comparison.drop(tally, cases)[1]:
            sizes = self.plan.probe_sizes(len(cases))
            yield DropQuestion(measure, "overall", None, cases, level, sizes, of_probes=True)

    def look(self, question: DropQuestion, want: np.ndarray) -> None:
        """Settle the question, or else raise `want` to the probes that its cases should have next."""
        cases = self.comparison.gated(self.comparison.tally(question.measure), question.cases)
        probed = cases[self.probed[cases]]
        if not len(probed):
            question.answer = "cleared"
            return
        allowed = float(self.comparison.allowed[self.comparison.category[cases]].mean())
        have, churn = self.have[probed], self._churn_of(question.measure)
        # The fewest broken cases that would matter, and a few more.
        broken_share = min(0.25, max(2 / len(probed), 1.6 * allowed))
        needed = self.plan.odds_needed(self.comparison.measures[question.measure].kind, question.scope)
        odds = churn.odds(probed, broken_share) / needed
        question.look = int(np.searchsorted(question.sizes, have.min(), "right")) - 1
        last = question.look == len(question.sizes) - 1

        drops = self._drops(question.measure, cases, question.sizes[question.look])
        question.drop = float(drops.mean())
        # Before the last look the drop must be clearly past the limit, as more probes would still move it.
        margin = 0 if last else 2 * drops.std() / len(drops) ** 0.5
        past = question.drop - margin > allowed + ROUNDING
        if past and odds >= 1 and self._exact_test_rejects(question, probed):
            question.answer = "proven"
            return

        fell = self.comparison.tally(question.measure).drop[cases] > ROUNDING
        so_far = self._drops(question.measure, cases, MOST_PROBES)
        plausible = so_far[fell].clip(0).sum() / len(cases) > PLAUSIBLE_DROP * allowed
        suspect = fell[self.probed[cases]] & (churn.chance_broken(probed, broken_share) > SUSPECT_CHANCE)
        suspect &= have < (MOST_PROBES if odds < 1 and (past or not last) else BASELINE_PROBES)
        widen = odds >= (WIDEN_ODDS if question.look else SKIM_ODDS) and not last
        if not plausible or odds < GIVE_UP_ODDS / 30:
            question.answer = "cleared"
        elif suspect.any() and not (widen and odds >= 1 and have[suspect].min() >= 4):
            further = np.minimum(np.maximum(2 * have[suspect], 2), MOST_PROBES)
            want[probed[suspect]] = np.maximum(want[probed[suspect]], further)
        elif widen and so_far.mean() > PLAUSIBLE_DROP * allowed:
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

    def seen(self, index: int, probes: int = MOST_PROBES) -> tuple[Seen, Seen]:
        """Both sides' first samples of the probed cases, and their probes up to this many."""
        if (index, probes) not in self._seen:
            measure = self.comparison.measures[index]
            old, new = (
                Seen(*self._sums(own, 0), *self._sums(extra, probes))
                for own, extra in ((measure.old, measure.old_probes), (measure.new, measure.new_probes))
            )
            self._seen[index, probes] = old, new
        return self._seen[index, probes]

    def _sums(self, rows: SampleRows, most: int) -> tuple[np.ndarray, np.ndarray]:
        kept = (rows.value != UNSCORED) & (rows.needs <= most) & self.probed[rows.case]
        case, cases = rows.case[kept], len(self.probed)
        return np.bincount(case, rows.value[kept], cases), np.bincount(case, minlength=cases)

    def _churn_of(self, measure: int) -> Churn:
        if measure not in self._churn:
            self._churn[measure] = Churn(*self.seen(measure))
        return self._churn[measure]

    def _drops(self, measure: int, cases: np.ndarray, probes: int) -> np.ndarray:
        """Each case's drop over samples and probes together. One that has no new probe keeps its plain drop."""
        old, new = self.seen(measure)[0].of(cases), self.seen(measure, probes)[1].of(cases)
        return np.where(new.probes > 0, old.rate - new.rate, self.comparison.tally(measure).drop[cases])

    def _exact_test_rejects(self, question: DropQuestion, cases: np.ndarray) -> bool:
        """A case's first samples and its probes are two strata of the test. Both sides give the same probes."""
        own = self.comparison.tally(question.measure).counts.of(cases)
        measure = self.comparison.measures[question.measure]
        probes = measure.probe_counts(len(self.probed), question.sizes[question.look]).of(cases)
        question.p = weighted_p(Counts(*map(np.concatenate, zip(own, probes, strict=True)))).p
        return question.p <= question.level * look_share(question.look, len(question.sizes)) * (1 + ROUNDING)
