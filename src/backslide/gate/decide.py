"""From two runs' samples to a decision. docs/gate.md gives the method."""

from dataclasses import replace
from functools import partial

import polars as pl

from backslide.gate.answers import describe, roll_up
from backslide.gate.decision import Decision, Finding, FindingKind, FindingStatus
from backslide.gate.evidence import Draw, Evidence, Probes
from backslide.gate.floors import check_floors
from backslide.gate.limits import check_limits
from backslide.gate.looks import Looks
from backslide.gate.pairs import CopiedProbes, Pairs
from backslide.gate.plan import Plan
from backslide.gate.sensitivity import sentence
from backslide.gate.settings import Gate

ENOUGH_SAMPLES = 30_000  # to estimate a suite's noise from
_COPIED_PROBES = (
    "The task answered probes from a cache of its own, so a harmless rewording that flips a few cases may be "
    "blocked too."
)


def decide(
    cases: pl.DataFrame,
    run: Evidence,
    baseline: Evidence | None,
    gate: Gate,
    draw: Draw | None,
    probes: Probes | None = None,
) -> Decision:
    """The same samples always give the same decision and ask for the same draws, in any row order.

    `cases` has case_id, category, must_pass, bug and paired. Without `draw`, the samples are tested as
    they are. Without `probes`, any drop that noise cannot explain blocks, even one from a harmless edit.
    """
    if baseline is None or not len(baseline.samples) or not len(run.samples) or not cases["paired"].any():
        floors = check_floors(cases.filter(~pl.col("bug")), run, None, gate)
        return Decision(
            [Finding(FindingKind.OVERALL, FindingStatus.OK), *floors], _once_accepted(cases, run, gate)
        )

    pairs = Pairs(cases, run, baseline, gate, probes.baseline if probes else None)
    fixed = pairs.cases["case_id"].filter(pairs.comparison.bug & ~pairs.comparison.open_bug)
    gated = cases.filter(~pl.col("bug") | pl.col("case_id").is_in(fixed.implode()))
    draw_probes = partial(pairs.draw_probes, probes.draw) if probes and probes.draw else None
    looks = Looks(pairs.comparison, partial(pairs.draw, draw) if draw else None, draw_probes)
    others = [*check_floors(gated, run, baseline, gate), *check_limits(pairs, looks.plan)]
    try:
        looks.settle(already_blocked=any(finding.status == FindingStatus.REGRESSED for finding in others))
    except CopiedProbes:
        decision = decide(cases, run, baseline, gate, draw)
        return replace(decision, sensitivity=f"{decision.sensitivity or ''} {_COPIED_PROBES}".lstrip())
    findings = [*describe(looks, pairs.cases["case_id"].to_list()), *others]
    roll_up(findings)
    return Decision(findings, sentence(pairs.comparison, looks.plan, probed=bool(looks.probing.probed.any())))


def _once_accepted(cases: pl.DataFrame, run: Evidence, gate: Gate) -> str | None:
    """The sensitivity that the suite will have with this run for its baseline."""
    if not len(run.samples):
        return None
    depth = len(run.samples) // len(cases)
    if thinned := len(run.samples) > ENOUGH_SAMPLES and depth > 3:
        first = pl.col("sample") < max(3, ENOUGH_SAMPLES // len(cases))
        run = Evidence(run.samples.filter(first), run.grades.filter(first))
    # It needs the outcomes, and of the grades only which checks and scores there are.
    kinds = run.grades.filter(pl.struct("grader", "passed", pl.col("score").round(2)).is_first_distinct())
    side = Evidence(run.samples.select("case_id", "sample", "outcome", "replies"), kinds)
    probed = bool(run.samples["replies"].count()) and gate.second_look and not gate.strict
    comparison = Pairs(cases.with_columns(paired=True), side, side, gate).comparison
    plan = comparison.plan(can_draw=True)
    if thinned:
        plan = replace(
            plan, baseline_samples=depth, samples=depth, cap=Plan.cap_for(gate, depth * len(cases))
        )
    return sentence(comparison, plan, probed)
