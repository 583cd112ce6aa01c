"""Simulated suites, and the verdicts that the gate and three simpler rules give on them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import stdtr

from backslide.gate.comparison import Comparison
from backslide.gate.looks import Looks
from backslide.gate.measure import BASELINE_PROBES, UNSCORED, Measure, SampleRows
from backslide.gate.settings import Gate

SOUND, BROKEN = 0.99, 0.02
GATE = Gate()


@dataclass(frozen=True)
class Scenario:
    categories: int
    size: int
    baseline: int
    flaky: float = 0.2
    graders: int = 1
    broken: int = 0  # sound cases of the first category that now fail
    fixed: int = 0  # failing cases that now pass
    apart: bool = False  # each broken or fixed case is in a category of its own
    factor: float = 1.0  # on the first category's chances
    everywhere: float = 1.0  # on every case's chances
    correlation: float = 0.0  # between a case's samples within one run
    samples: int = 3
    scored: bool = False  # a noisy 0-1 score is gated too
    replayed: bool = False  # every reply is the baseline's, so all noise is in the code or a grader
    errors: float = 0.0  # the share of samples left unscored
    probes: bool = False  # the baseline has probes, which are as noisy as samples

    @property
    def category(self):
        return np.repeat(np.arange(self.categories), self.size)

    def chances(self, rng):
        """Each case's chance to pass before and after the change."""
        cases = self.categories * self.size
        kind = rng.random(cases)
        before = np.where(kind < 0.1, BROKEN, SOUND)
        before = np.where(kind > 1 - self.flaky, rng.uniform(0.2, 0.9, cases), before)
        touched = np.arange(self.broken + self.fixed) * (self.size if self.apart else 1)
        before[touched] = [SOUND] * self.broken + [BROKEN] * self.fixed
        after = before * self.everywhere
        after[touched] = [BROKEN] * self.broken + [SOUND] * self.fixed
        after[: self.size] *= self.factor
        return before, after

    def in_one_run(self, rng, chances):
        """Correlated repeats: a run has chances of its own, beta-distributed around the case's."""
        if not self.correlation:
            return chances
        weight = 1 / self.correlation - 1
        return rng.beta(chances * weight, (1 - chances) * weight)

    def sample(self, rng, chances, have, want, probes=False):
        """Rows for the outcome and, with several graders, for each. Graders fail independently."""
        more = np.broadcast_to(want - have, chances.shape)
        case = np.repeat(np.arange(len(chances)), more)
        checks = rng.random((self.graders, len(case))) < chances[case] ** (1 / self.graders)
        values = [checks.all(axis=0), *(checks if self.graders > 1 else [])]
        if self.scored:
            values.append(rng.beta(1 + 8 * chances[case], 9 - 8 * chances[case]))
        lost = rng.random(len(case)) < self.errors if self.errors else False
        rows = [SampleRows.fresh(case, np.where(lost, UNSCORED, value)) for value in values]
        if probes or np.any(have):
            needs = np.arange(len(case)) - (np.cumsum(more) - more - have)[case] + 1
            rows = [row._replace(needs=needs) for row in rows]
        return rows


def compare(scenario, old, new):
    kinds = ["outcome"] + ["check"] * (len(new) - 1 - scenario.scored) + ["score"] * scenario.scored
    measures = [Measure(kind, None, a, b) for kind, a, b in zip(kinds, old, new, strict=True)]
    names, category = [str(index) for index in range(scenario.categories)], scenario.category
    return Comparison(GATE, names, category, np.zeros(len(category), bool), measures)


def run_gate(scenario, rng, old, after, before=None):
    """Whether the gate blocked or could not tell, and its extra samples as a share of the run's."""
    after = scenario.in_one_run(rng, after)
    new = scenario.sample(rng, after, 0, scenario.samples)
    if scenario.replayed:
        new = [rows._replace(twin=np.arange(len(rows.case))) for rows in new]
    comparison, draw = compare(scenario, old, new), partial(scenario.sample, rng, after)
    if scenario.probes:
        probes = scenario.sample(rng, before, 0, BASELINE_PROBES, probes=True)
        for measured, rows in zip(comparison.measures, probes, strict=True):
            measured.old_probes = rows
    looks = Looks(comparison, draw, partial(draw, probes=True))
    looks.settle()
    stopped = any(question.answer != "cleared" for question in looks.questions)
    return stopped, looks.extra / len(new[0].case)


def run_rivals(scenario, rng, old, after, samples=4, resamples=1000):
    """Whether each simpler rule blocks: a drop over 5 points alone, or with a paired t or bootstrap."""
    after = scenario.in_one_run(rng, after)
    before = old[0].value.reshape(len(after), -1).mean(axis=1)
    drops = (before - rng.binomial(samples, after) / samples).reshape(scenario.categories, -1)
    drops = drops[drops.mean(axis=1) > 0.05 + 1e-9]
    level, size = 0.05 / scenario.categories, scenario.size
    if not len(drops):
        return False, False, False
    t = drops.mean(axis=1) / np.maximum(drops.std(axis=1, ddof=1), 1e-12) * size**0.5
    resampled = drops[:, rng.integers(size, size=(resamples, size))].mean(axis=2)
    return True, (stdtr(size - 1, -t) <= level).any(), ((resampled <= 1e-9).mean(axis=1) <= level).any()


def measure(scenario, trials, rivals=False):
    """Means over trials, each with a new suite and baseline: blocked, extra samples, then the rivals."""
    results = []
    for trial in range(trials):
        rng = np.random.default_rng([trial, scenario.categories, scenario.size, scenario.baseline])
        before, after = scenario.chances(rng)
        before = scenario.in_one_run(rng, before)
        old = scenario.sample(rng, before, 0, scenario.baseline)
        result = run_gate(scenario, rng, old, after, before)
        results.append(result + run_rivals(scenario, rng, old, after) if rivals else result)
    return np.mean(results, axis=0)
