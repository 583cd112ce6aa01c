"""The sequential tests. Each suspicious drop is tested, and gets more samples until the test is settled.

A look is one test of one question, on a fixed number of samples a case.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from backslide.gate.comparison import ALL, ROUNDING, Comparison
from backslide.gate.exact import Counts, case_p, count_p, weighted_p
from backslide.gate.measure import UNSCORED, CaseTallies, SampleRows
from backslide.gate.plan import CASE_SIZES, MEASURING_SIZE, look_share
from backslide.gate.probing import DrawProbes, ProbeLooks
from backslide.gate.questions import BLOCKING, DropQuestion, Resolution

#: Given how many samples each case has and should have, returns the new ones of each measure.
DrawRows = Callable[[np.ndarray, np.ndarray], list[SampleRows]]

SUSPECT_DROP = 0.25  # one case must lose this much to get a test of its own
SUSPECT_RATIO = 0.35  # and is given up once it passes more often than this, relative to the baseline

LARGE_DROP = 0.25  # A drop of this size is tested on the application's own requests, whatever probes say,
LARGE_DROP_P = 1 / 32  # if so many more cases fell than rose that the sign test gives this p.


class Looks:
    """Runs every test of one comparison. `questions` holds those that got as far as being asked."""

    def __init__(
        self, comparison: Comparison, draw: DrawRows | None, draw_probes: DrawProbes | None = None
    ) -> None:
        self.comparison, self.draw, self.draw_probes = comparison, draw, draw_probes
        self.plan = comparison.plan(draw is not None)
        self.have = np.full(len(comparison.category), self.plan.samples)
        self.extra = 0
        self.probing = ProbeLooks(
            comparison, self.plan, comparison.probed() & bool(draw_probes and self.plan.cap)
        )
        self.questions = [
            question
            for measure in range(len(comparison.measures))
            for question in (*self._ask(measure), *self.probing.ask(measure))
        ]

    @property
    def blocked(self) -> bool:
        return any(question.answer in BLOCKING for question in self.questions)

    def settle(self, already_blocked: bool = False) -> None:
        self._look(self._open())
        if not (already_blocked or self.blocked):
            self._probe()
        if already_blocked or self.blocked:
            # The run is blocked anyway, so draw nothing and test the other drops once, at their full level.
            for question in self._open():
                question.sizes, question.look, question.measuring = question.sizes[:1], 0, False
            self.draw = None
            self._look(self._open())
            for question in self._open(of_probes=True):
                question.sizes = question.sizes[: question.look + 1]
                self.probing.look(question, None)
        while self.draw and (waiting := self._open()):
            self._look(self._draw_for(self.draw, waiting))

    def _probe(self) -> None:
        """Draw probes round by round, until each question that is asked of them is settled or one blocks."""
        while self.draw_probes and (waiting := self._open(of_probes=True)):
            have = self.probing.have
            want = have.copy()
            for question in waiting:
                more = want.copy()
                self.probing.look(question, more)
                if question.answer != "proven" and self.probing.unanswered(question):
                    question.answer = "cut_short"
                elif self.extra + (more - have).sum() > self.plan.cap:
                    question.answer = "capped"
                else:
                    want = more
            if self.blocked or not (want > have).any():
                return
            self.extra += int((want - have).sum())
            if not self.probing.draw(self.draw_probes, want):
                for question in self._open(of_probes=True):
                    question.answer = "cut_short"

    def _open(self, of_probes: bool = False) -> list[DropQuestion]:
        named = {(q.measure, q.category) for q in self.questions if q.answer in BLOCKING}
        for question in self.questions:
            moot = question.scope != "relapse" and (question.measure, question.category) in named
            if moot and question.answer == "open":
                question.answer = "cleared"
        return [q for q in self.questions if q.answer == "open" and q.of_probes == of_probes]

    def _tallies(self, measure: int, size: float) -> list[CaseTallies]:
        """A tally of the scored samples and, if some are unscored, a second that counts those as failures."""
        worst = self.comparison.measures[measure].has_unscored
        return [self.comparison.tally(measure, size, view) for view in (False, True)[: 1 + worst]]

    def _ask(self, measure: int) -> Iterator[DropQuestion]:
        comparison, plan = self.comparison, self.plan
        kind, category = comparison.measures[measure].kind, comparison.category
        views, limit = self._tallies(measure, 0), comparison.allowed + ROUNDING
        # What probes can speak for is left to them, unless it is large.
        probed, own = self.probing.probed, views[0]
        views = [view._replace(drop=view.drop - np.nan_to_num(own.drop) * probed) for view in views]
        drops = np.fmax.reduce([comparison.by_category(view, view.drop) for view in views])
        everything = np.arange(len(category))

        past = any(comparison.drop(view, everything)[1] for view in views)
        if (level := plan.level(kind, "overall", bool(probed.any()))) and (
            past or self.is_large(own, everything)
        ):
            yield DropQuestion(measure, "overall", None, everything, level, plan.sizes(len(everything)))
        for index in np.flatnonzero(
            (drops > limit) | (comparison.by_category(own, own.drop) > limit)
        ).tolist():
            cases = comparison.members[index]
            if drops[index] > limit[index] or self.is_large(own, cases):
                level = plan.level(kind, "category", bool(probed[cases].any()))
                yield DropQuestion(measure, "category", index, cases, level, plan.sizes(len(cases)))

        sizes = plan.sizes(1, CASE_SIZES)
        case_drops = np.where(comparison.open_bug | probed, 0, np.fmax.reduce([view.drop for view in views]))
        if (level := plan.level(kind, "case")) and not comparison.gate.strict:
            # Luck in the other cases may hide for now a drop that this one alone would take past the limit.
            alone = case_drops / np.bincount(category)[category] > limit[category]
            matters = (drops > limit)[category] | (alone & (drops > ROUNDING)[category])
            for case in np.flatnonzero(matters & (case_drops > SUSPECT_DROP)).tolist():
                yield DropQuestion(
                    measure, "case", int(category[case]), everything[case : case + 1], level, sizes
                )
        if kind == "outcome":
            for case in np.flatnonzero(comparison.bug & (case_drops > ROUNDING)).tolist():
                cases = everything[case : case + 1]
                yield DropQuestion(
                    measure, "relapse", int(category[case]), cases, plan.allowance("relapse"), sizes
                )

    def is_large(self, tally: CaseTallies, cases: np.ndarray) -> bool:
        """Whether a drop is too large, or too one-sided, to be put down to fragile cases."""
        drop, past = self.comparison.drop(tally, cases)
        if not past:
            return False
        drops = tally.drop[self.comparison.gated(tally, cases)]
        fell = (drops[np.abs(drops) > ROUNDING] > 0).astype(int)
        p = count_p(Counts(fell, np.ones_like(fell), 1 - fell, np.ones_like(fell)))
        enough = LARGE_DROP_P if drop >= LARGE_DROP - ROUNDING else self.plan.level("outcome", "category") / 4
        return p <= enough * (1 + ROUNDING) or (drop >= 2 * LARGE_DROP and fell.sum() >= 3)

    def _look(self, questions: list[DropQuestion]) -> None:
        named = set()
        views: dict[tuple[int, float], list[CaseTallies]] = {}
        for question in questions:
            if question.scope == "case" and (question.measure, question.category) in named:
                continue
            size = question.sizes[question.look] if question.look else 0
            for key in ((question.measure, size), (question.measure, ALL if self.extra else 0)):
                if key not in views:
                    views[key] = self._tallies(*key)
            self._answer(question, views[question.measure, size], views[key])
            if question.answer in BLOCKING and question.scope == "category":
                named.add((question.measure, question.category))

    def _answer(self, question: DropQuestion, at_look: list[CaseTallies], on_all: list[CaseTallies]) -> None:
        """Make one look. Only scored samples can block. Unscored ones keep a question open, or leave it undecided."""
        answer, question.p, question.drop = self._test(question, at_look[0], on_all[0])
        if answer == "cleared" and len(at_look) > 1:
            worst, _, _ = self._test(question, at_look[1], on_all[1])
            answer = "unscored" if worst in BLOCKING else worst
        if answer == "measure":
            question.measuring, answer = True, "open"
        elif answer == "open":
            question.look += 1
        question.answer = answer

    def _test(
        self, question: DropQuestion, tally: CaseTallies, on_all: CaseTallies
    ) -> tuple[Resolution | Literal["measure"], float | None, float]:
        comparison, cases = self.comparison, question.cases
        last = question.look == len(question.sizes) - 1
        level = question.level * look_share(question.look, len(question.sizes)) * (1 + ROUNDING)
        if question.scope == "case":
            cases = comparison.members[comparison.category[cases[0]]]
        drop, past = comparison.drop(on_all, cases)
        if question.scope == "relapse":
            past = bool(on_all.new_mean[cases[0]] < 0.5) and drop > 0
        if question.scope != "case":
            if not past:
                return "cleared", question.p, drop
            if comparison.gate.strict:
                return "strict", None, drop
            if question.look == 0 and self._replays_prove(question, tally):
                return "replay", None, drop

        if question.scope in ("overall", "category"):
            p, mid_p = weighted_p(comparison.counts(tally, cases))
            if p <= level or last:
                return "proven" if p <= level else "cleared", p, drop
            more = question.sizes[question.look + 1] - question.sizes[question.look]
            worth = self.plan.worth_drawing(comparison.measures[question.measure].kind, question.scope, more)
            return "open" if mid_p <= worth else "cleared", p, drop

        old_passes, old, new_passes, new = (int(column[question.cases[0]]) for column in tally.counts)
        p = case_p(old_passes, old, new_passes, new)
        if question.scope == "relapse" and not new_passes:
            # A shallow baseline puts the corrected level out of reach even of a bug that always fails.
            level = max(level, comparison.gate.alpha * (1 + ROUNDING) * last)
        if p <= level:
            may_measure = question.scope == "case" and self.draw and not question.measuring
            if (
                may_measure
                and (self.have[self._drawable(question, cases)] < self._measuring_size(cases)).any()
            ):
                return "measure", p, drop
            return "proven" if past else "cleared", p, drop
        best = case_p(old_passes, old, new_passes, new + question.sizes[-1] - question.sizes[question.look])
        if question.scope == "relapse":
            hopeful = best <= (question.level if new_passes else comparison.gate.alpha)
        else:
            hopeful = best <= question.level and new_passes * old <= SUSPECT_RATIO * old_passes * new
        return "open" if hopeful and not last else "cleared", p, drop

    def _replays_prove(self, question: DropQuestion, tally: CaseTallies) -> bool:
        """Whether the baseline's own replies now score worse, with no sign that the code itself is random."""
        if self.comparison.random_code or tally.better_replays.any():
            return False
        cases = self.comparison.gated(tally, question.cases)
        if tally.worse_replays[cases].sum() < min(2, max(1, tally.counts.new[cases].max())):
            return False
        return (
            question.scope == "relapse"
            or self.comparison.drop(tally._replace(drop=tally.replay_drop), cases)[1]
        )

    def _measuring_size(self, cases: np.ndarray) -> int:
        first, *later = self.plan.sizes(len(cases))
        return max([first, *(size for size in later if size <= MEASURING_SIZE)])

    def _drawable(self, question: DropQuestion, cases: np.ndarray) -> np.ndarray:
        """The cases worth drawing again: those with scored baseline samples that this run did not merely replay."""
        tally = self.comparison.tally(question.measure)
        only_replayed = (tally.counts.new[cases] == 0) & ~np.isnan(tally.new_mean[cases])
        return cases[(tally.counts.old[cases] > 0) & ~only_replayed]

    def _draw_for(self, draw: DrawRows, waiting: list[DropQuestion]) -> list[DropQuestion]:
        """Draw one round of samples, for the strongest suspicions first. Returns the questions still open."""
        want, served = self.have.copy(), []
        for question in sorted(waiting, key=lambda q: (q.p if q.p is not None else 1) / q.level):
            cases, size = question.cases, question.sizes[question.look]
            if question.measuring:
                cases = self.comparison.members[self.comparison.category[cases[0]]]
                size = self._measuring_size(cases)
            cases = self._drawable(question, cases)
            cost = int(np.maximum(size - want[cases], 0).sum())
            if self.extra + cost > self.plan.cap:
                self._stop(question, "capped")
                continue
            self.extra += cost
            want[cases] = np.maximum(want[cases], size)
            served.append((question, cases, size))
        if (want > self.have).any():
            drawn = draw(self.have, want)
            self.comparison.add(drawn)
            self.have = self.have + np.bincount(drawn[0].case, minlength=len(want))
            if (self.have < want).any() or (drawn[0].value == UNSCORED).all():
                self.draw = None
        for question, cases, size in served:
            if (self.have[cases] < size).any():
                self._stop(question, "cut_short")
        if self.draw is None:
            self._look([question for question, _, _ in served if question.answer == "open"])
            for question in self._open():
                self._stop(question, "cut_short")
        return self._open()

    def _stop(self, question: DropQuestion, why: Resolution) -> None:
        """End a question early. A case already proven stays so, if its category's drop is past the limit."""
        question.answer = why
        if question.measuring:
            size = question.sizes[question.look] if question.look else 0
            tallies = (self.comparison.tally(question.measure, at) for at in (size, ALL))
            if self._test(question, *tallies)[0] == "proven":
                question.answer = "proven"
