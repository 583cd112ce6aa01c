"""What more cases or samples would let a suite catch, and what they would cost."""

from dataclasses import dataclass, replace

import polars as pl

from backslide.errors import InputError
from backslide.gate.evidence import Evidence
from backslide.gate.pairs import Pairs
from backslide.gate.plan import Plan
from backslide.gate.sensitivity import Noise, categories_to_report, reach, sentence
from backslide.gate.settings import Gate


@dataclass(frozen=True, slots=True)
class Choice:
    """One way to run the suite. Costs are US dollars with nothing replayed; None is unknown."""

    change: str
    cases: int  # in the typical category
    baseline_samples: int
    samples: int
    broken_cases: int | None  # the fewest that are caught there; None if not even a collapse is
    drop: float | None  # the least spread-out drop that is caught there, from 0 to 1
    samples_once: int  # to add to the baseline
    cost_once_usd: float | None
    samples_per_run: int  # before any second look
    cost_per_run_usd: float | None


@dataclass(frozen=True, slots=True)
class CategoryReach:
    category: str
    cases: int
    broken_cases: int | None
    drop: float | None


@dataclass(frozen=True, slots=True)
class Outlook:
    sensitivity: str | None
    typical_category: str
    choices: list[Choice]  # the first is the suite as it is
    categories: list[CategoryReach]  # as they are, the weakest first


def outlook(
    cases: pl.DataFrame,
    baseline: Evidence,
    gate: Gate,
    samples: int,
    sample_usd: float | None,
    *,
    probed: bool = False,
    try_samples: int | None = None,
    try_cases: int | None = None,
) -> Outlook:
    """`cases` has the baseline's case_id, category and bug. A run draws `samples` of each, and probes if `probed`.

    `try_samples` a case and `try_cases` a category make one more choice.
    """
    comparison = Pairs(cases.with_columns(paired=True), baseline, baseline, gate).comparison
    noise = Noise.of(comparison)
    if noise is None:
        raise InputError("No sample was scored, so there is nothing to estimate from. Mend the run's errors.")
    found, typical = comparison.plan(can_draw=True), categories_to_report(comparison)[0]
    size, depth = len(comparison.members[typical]), found.baseline_samples

    def planned(size_then: int, old: int, new: int) -> Plan:
        total = round(found.cases * size_then / size)
        return replace(
            found, cases=total, baseline_samples=old, samples=new, cap=Plan.cap_for(gate, total * new)
        )

    def choice(change: str, size_then: int, old: int, new: int) -> Choice:
        plan = planned(size_then, old, new)
        least = reach(plan, noise, size_then, comparison.allowed[typical], gate.strict, probed)
        once, each = plan.cases * old - min(plan.cases, found.cases) * depth, plan.cases * new
        once_usd, each_usd = (
            None if sample_usd is None and n else n * (sample_usd or 0) for n in (once, each)
        )
        return Choice(change, size_then, old, new, least.broken, least.drop, once, once_usd, each, each_usd)

    choices = [choice("as it is", size, depth, samples)]
    choices += [choice(f"accept --samples {old}", size, old, samples) for old in (3, 5, 10) if old > depth]
    choices += [choice(f"samples={new}", size, max(depth, new), new) for new in (3, 5) if new > samples]
    choices += [choice(f"{times}x the cases", size * times, depth, samples) for times in (2, 4)]
    if try_samples or try_cases:
        new = try_samples or samples
        choices.append(choice("as asked", try_cases or size, max(depth, try_samples or 0), new))

    now = planned(size, depth, samples)
    shapes = list(zip(map(len, comparison.members), comparison.allowed.tolist(), strict=True))
    reaches = {shape: reach(now, noise, *shape, gate.strict, probed) for shape in set(shapes)}
    categories = [
        CategoryReach(name, shape[0], reaches[shape].broken, reaches[shape].drop)
        for name, shape in zip(comparison.names, shapes, strict=True)
    ]
    categories.sort(key=lambda category: -(category.drop or 2))
    return Outlook(sentence(comparison, now, probed), comparison.names[typical], choices, categories)
