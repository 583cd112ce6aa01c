"""How small a regression a suite can catch, four times in five. An estimate, not a test."""

from dataclasses import dataclass, replace
from math import floor, sqrt
from statistics import NormalDist

import numpy as np

from backslide.gate.comparison import Comparison
from backslide.gate.exact import Counts, case_p, weighted_p
from backslide.gate.measure import BASELINE_PROBES, UNSCORED, plain_counts
from backslide.gate.plan import CASE_SIZES, MEASURING_SIZE, Plan, look_share
from backslide.text.phrases import plural

Z_POWER = 1.0  # a little over the normal quantile of 80%, since a second look is sometimes given up
CHURN_MARGIN = 1.25  # how much larger a drop must be where a harmless edit has to be ruled out too
FLAKY_VARIANCE = 0.2  # of one sample of a typical flaky case
ASSUMED_FLAKY = 0.2  # the share of flaky cases, where no case has two samples to tell by


@dataclass(frozen=True, slots=True)
class Noise:
    rate: float  # the pass rate
    variance: float  # of one sample, on average over the cases
    measured: bool = True

    @classmethod
    def of(cls, comparison: Comparison) -> "Noise | None":
        """From the first samples of both sides. None if the baseline has nothing scored."""
        outcome = comparison.measures[0]
        old, new = (s.where((s.value != UNSCORED) & (s.needs == 0)) for s in (outcome.old, outcome.new))
        if not len(old.case):
            return None
        counts = plain_counts(old.case, old.value, new.case, new.value, len(comparison.category))
        passes, samples = np.r_[counts.old_passes, counts.new_passes], np.r_[counts.old, counts.new]
        rate = float(np.nanmean(comparison.tally(0).old_mean))
        if not (repeats := np.maximum(samples - 1, 0).sum()):
            return cls(rate, min(ASSUMED_FLAKY * FLAKY_VARIANCE, rate * (1 - rate)), measured=False)
        variance = float((passes * (samples - passes) / np.maximum(samples, 1)).sum() / repeats)
        return cls(rate, min(variance, rate * (1 - rate)))


@dataclass(frozen=True, slots=True)
class Reach:
    """The smallest regressions in one category that are caught. None where not even a collapse is."""

    broken: int | None  # cases that go from always passing to always failing
    drop: float | None  # spread evenly over the cases, from 0 to 1


def reach(
    plan: Plan, noise: Noise, cases: int, allowed: float, strict: bool = False, probed: bool = False
) -> Reach:
    """For a category of `cases` cases that may lose `allowed`."""
    if probed:
        plan = replace(plan, baseline_samples=plan.baseline_samples + BASELINE_PROBES)
    sizes = plan.sizes(cases)
    level = 1.0 if strict else plan.level("outcome", "category") * look_share(len(sizes) - 1, len(sizes))
    broken = _broken(plan, noise, cases, allowed, level)
    drop = _spread(plan, noise, cases, allowed, level) if broken else None
    if probed and broken:
        # One broken case more than is allowed may pass for churn, and so may a slight drop.
        broken = min(cases, max(broken, floor(cases * allowed + 1e-9) + 2))
        drop = drop and min(noise.rate, CHURN_MARGIN * drop)
    return Reach(broken, drop)


def _spread(plan: Plan, noise: Noise, cases: int, allowed: float, level: float) -> float | None:
    """A normal approximation, with every case's chance to pass cut by the same factor."""
    old, new = plan.baseline_samples, plan.sizes(cases)[-1]
    cut = np.linspace(0, 1, 401)[1:]
    drop, square = cut * noise.rate, noise.rate - noise.variance

    def variance(factor: np.ndarray) -> np.ndarray:
        return np.maximum(factor * noise.rate - factor**2 * square, 0)

    def error(samples: int) -> np.ndarray:
        return np.sqrt((noise.variance / old + variance(1 - cut) / samples) / cases)

    # The first samples must show a drop past the limit, or there is no second look.
    caught = drop - Z_POWER * error(plan.samples) > allowed
    if level < 1:
        z = -NormalDist().inv_cdf(level)
        chance = np.sqrt(variance(1 - cut * new / (old + new)) * (1 / old + 1 / new) / cases)
        caught &= drop - Z_POWER * error(new) >= z * chance
    return float(drop[caught][0]) if caught.any() else None


def _broken(plan: Plan, noise: Noise, cases: int, allowed: float, level: float) -> int | None:
    old, new, deepest = plan.baseline_samples, plan.sizes(cases)[-1], plan.sizes(1, CASE_SIZES)
    judged_on = min(new, MEASURING_SIZE) if cases * allowed < 1 else plan.samples
    luck = Z_POWER * sqrt(cases * noise.variance * (1 / old + 1 / judged_on))
    broken = floor(cases * allowed + luck + 1e-9) + 1
    case_level = plan.level("outcome", "case") * look_share(len(deepest) - 1, len(deepest))
    if broken <= cases and case_p(old, old, int(noise.variance > 0), deepest[-1]) <= case_level:
        return broken
    flaky = round(cases * noise.variance / FLAKY_VARIANCE)
    while broken <= cases:
        # Beside the broken cases stand the flaky ones, at even odds and with a little luck.
        others = min(flaky, cases - broken)
        old_passes = np.diff(np.arange(others + 1) * old // 2)
        lucky = np.flatnonzero(old_passes)[: round(Z_POWER * sqrt(others * old * FLAKY_VARIANCE))]
        old_passes[lucky] -= 1
        passes = (
            np.r_[np.full(broken, old), old_passes],
            np.r_[np.zeros(broken, int), np.full(others, new // 2)],
        )
        every = np.ones(broken + others, int)
        if weighted_p(Counts(passes[0], every * old, passes[1], every * new)).p <= level:
            return broken
        broken += 1 + broken // 20
    return None


def categories_to_report(comparison: Comparison) -> list[int]:
    """The category of the median case and, if it is much smaller, the smallest one."""
    sizes = np.bincount(comparison.category)
    order = np.argsort(sizes, kind="stable")
    typical = int(order[np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2)])
    return [typical, int(order[0])] if sizes.min() * 1.5 <= sizes[typical] else [typical]


def sentence(comparison: Comparison, plan: Plan, probed: bool = False) -> str | None:
    """Say what the suite can catch. `probed` is whether a drop must also show under probes."""
    noise = Noise.of(comparison)
    if noise is None or not plan.samples:
        return None
    if not noise.rate:
        return "No case passes, so this suite cannot catch a regression in its pass rate."
    parts: list[str] = []
    for category in categories_to_report(comparison):
        cases = len(comparison.members[category])
        allowed = comparison.allowed[category]
        found = reach(plan, noise, cases, allowed, comparison.gate.strict, probed)
        caught = [f"{plural(found.broken, 'case')} breaking outright"] if found.broken else []
        caught += (
            [f"a spread-out drop of about {plural(round(found.drop * 100), 'point')}"] if found.drop else []
        )
        where = "the smallest category, of" if parts else "a category of"
        what = "can catch " + ", or ".join(caught) if caught else "cannot tell even a collapse from noise"
        parts.append(f"In {where} {plural(cases, 'case')}, {'it' if parts else 'this suite'} {what}.")
    if not noise.measured and noise.variance:
        parts.append("With one sample a case, that assumes that one case in five is flaky.")
    return " ".join(parts)
