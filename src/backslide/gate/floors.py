"""What a run must meet whatever its baseline did: coverage, the threshold and must-pass cases."""

from collections.abc import Iterator

import polars as pl

from backslide.gate.comparison import ROUNDING
from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.evidence import PASSED, PROVIDER_ANSWERED, Evidence, outcome_in
from backslide.gate.settings import Gate
from backslide.states import Outcome
from backslide.text.format import fine_percent

_SCORED = pl.col("len").filter(pl.col("passed").is_not_null()).sum().alias("scored")


def check_floors(cases: pl.DataFrame, run: Evidence, baseline: Evidence | None, gate: Gate) -> list[Finding]:
    """Check coverage, must-pass cases and the threshold. `cases` must leave out the open bugs."""
    if not len(run.samples):
        return []
    outcome = pl.col("full_outcome" if "full_outcome" in run.samples.columns else "outcome").cast(pl.String)
    samples = run.samples.select("case_id", "sample", outcome=outcome)
    counts = samples.lazy().group_by("case_id", "outcome").len().collect(engine="streaming")
    counts = counts.with_columns(passed=PASSED).join(
        cases.select("case_id", "category", "must_pass"), on="case_id"
    )
    findings = [*_coverage(counts, gate.min_coverage), *_must_pass(counts)]
    if gate.threshold is None:
        return findings

    samples = samples.with_columns(passed=PASSED).join(cases, on="case_id", how="semi")
    # An unscored sample is held against the run unless the baseline had no score for its case either.
    lost = pl.col("passed").is_null() & ~outcome_in(Outcome.UNGRADED)
    if baseline is not None and len(baseline.samples):
        before = baseline.samples.group_by("case_id").agg(was_scored=PASSED.is_not_null().any())
        samples = samples.join(before, on="case_id", how="left")
        lost = pl.when(pl.col("was_scored").is_null()).then(lost).otherwise(pl.col("was_scored"))
    kept = samples.filter(pl.col("passed").is_not_null() | lost)
    rates = [kept.select("case_id", "passed", grader=pl.lit(None, pl.String))]
    if len(run.grades) and run.grades["grader"].n_unique() > 1:
        answered = samples.filter(PROVIDER_ANSWERED)
        grades = run.grades.join(answered, on=["case_id", "sample"], how="semi")
        rates.append(grades.select("case_id", "passed", pl.col("grader").cast(pl.String)))
    return [*findings, *_thresholds(pl.concat(rates), gate.threshold, gate.min_coverage)]


def _coverage(counts: pl.DataFrame, least: float) -> Iterator[Finding]:
    """`counts` has the number of samples, `len`, of each case and outcome."""
    if not counts["passed"].null_count():
        return
    counts = counts.group_by("category", "outcome", "passed").agg(pl.sum("len")).sort("outcome")
    unscored = pl.col("passed").is_null()
    cause = (
        pl.col("outcome")
        .filter(unscored)
        .sort_by(pl.col("len").filter(unscored), descending=True, maintain_order=True)
    )
    counts = counts.group_by("category").agg(_SCORED, pl.sum("len"), cause.first())
    reasons = {
        Outcome.PROVIDER_ERROR: "the provider did not answer",
        Outcome.GRADER_ERROR: "a grader could not give a verdict",
        Outcome.UNGRADED: "no check applied",
    }
    for category, scored, total, outcome in counts.sort("category").rows():
        if scored / total < least - ROUNDING:
            message = (
                f"Only {scored} of {total} samples in {category} were scored, and {fine_percent(least)} must be: "
                f"{reasons.get(outcome, outcome)}."
            )
            yield Finding(
                FindingKind.COVERAGE, FindingStatus.UNDECIDED, message, category, value=scored / total
            )


def _must_pass(counts: pl.DataFrame) -> Iterator[Finding]:
    if not counts["must_pass"].any():
        return
    passed = pl.col("len").filter(pl.col("passed")).sum().alias("passes")
    rows = counts.filter("must_pass").group_by("case_id", "category").agg(passed, _SCORED, pl.sum("len"))
    for case_id, category, passes, scored, total in rows.sort("case_id").rows():
        if passes < scored:
            message = f"A must-pass case in {category} failed {scored - passes} of {scored} samples."
            yield Finding(
                FindingKind.MUST_PASS,
                FindingStatus.REGRESSED,
                message,
                category,
                case_id,
                value=passes / scored,
            )
        elif scored < total:
            message = f"A must-pass case in {category} has {total - scored} of {total} samples unscored."
            yield Finding(FindingKind.MUST_PASS, FindingStatus.UNDECIDED, message, category, case_id)


def _thresholds(passes: pl.DataFrame, threshold: float, least_coverage: float) -> Iterator[Finding]:
    passed = pl.col("passed")
    by_case = passes.group_by("grader", "case_id").agg(
        rate=passed.mean(),
        worst=passed.fill_null(False).mean(),
        best=passed.fill_null(True).mean(),
        coverage=passed.is_not_null().mean(),
    )
    rates = by_case.group_by("grader").agg(pl.col("rate", "worst", "best", "coverage").sort().mean())
    floor = threshold - ROUNDING
    for grader, rate, worst, best, coverage in rates.sort("grader").rows():
        subject = "The pass rate" if grader is None else f"The pass rate of the check {grader}"
        if rate is not None and rate < floor and (best < floor or coverage >= least_coverage - ROUNDING):
            message = f"{subject}, {fine_percent(rate)}, is below the threshold of {fine_percent(threshold)}."
            yield Finding(FindingKind.THRESHOLD, FindingStatus.REGRESSED, message, measure=grader, value=rate)
        elif worst < floor:
            message = (
                f"{subject} would be {fine_percent(worst)} if its unscored samples were failures, "
                f"below the threshold of {fine_percent(threshold)}."
            )
            yield Finding(FindingKind.THRESHOLD, FindingStatus.UNDECIDED, message, measure=grader, value=rate)
