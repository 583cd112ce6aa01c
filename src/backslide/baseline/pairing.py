"""Lining a run up with its baseline: which cases can be compared."""

from dataclasses import replace
from enum import StrEnum

import polars as pl

from backslide.baseline.graders import GraderChanges as GraderChanges
from backslide.baseline.snapshot import Snapshot, hidden_id
from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.evidence import PASSED, Evidence, outcome_in
from backslide.options import Selection
from backslide.states import Outcome

MIN_PAIRED = 0.9


class Pairing(StrEnum):
    """How a case stands to the baseline. Only paired cases are compared."""

    PAIRED = "paired"
    NEW = "new"
    EDITED = "edited"
    REMOVED = "removed"
    UNSHARED = "unshared"  # The case is unchanged, but its graders or its simulated user are not.


def with_ids_of(baseline: Snapshot, cases: pl.DataFrame) -> Snapshot:
    """The baseline with its hidden ids replaced by those of the cases that they stand for."""
    if not baseline.cases["holdout"].any():
        return baseline
    unmatched = cases.join(baseline.cases, on="case_id", how="anti")["case_id"]
    real = pl.col("case_id").replace({hidden_id(case_id): case_id for case_id in unmatched})
    evidence = Evidence(
        baseline.evidence.samples.with_columns(real), baseline.evidence.grades.with_columns(real)
    )
    return replace(baseline, cases=baseline.cases.with_columns(real), evidence=evidence)


def pair(baseline: Snapshot | None, run: Snapshot, selection: Selection) -> pl.DataFrame:
    """The run's cases and the baseline's removed ones, each with its `pairing` and `baseline_category`."""
    cases = run.cases.select("case_id", "category", "case_hash", "holdout", "must_pass", "bug", "selected")
    if baseline is None:
        return cases.filter("selected").with_columns(
            pairing=pl.lit(Pairing.NEW.value), baseline_category=pl.lit(None, pl.String)
        )
    before = baseline.cases.filter("selected").select(
        "case_id", baseline_category="category", baseline_hash="case_hash", baseline_holdout="holdout"
    )
    # A case that is gone counts only if the run's selection would have taken it.
    missed = pl.col("selected").is_null() & pl.lit(not (selection.ids or selection.difficulties))
    if selection.categories:
        missed &= pl.col("baseline_category").is_in(selection.categories)
    if not selection.holdout:
        missed &= ~pl.col("baseline_holdout")
    return (
        cases.join(before, on="case_id", how="full", coalesce=True)
        .filter(pl.col("selected") | missed)
        .with_columns(
            category=pl.coalesce("category", "baseline_category"),
            holdout=pl.coalesce("holdout", "baseline_holdout"),
            pairing=pl.when(pl.col("case_hash").is_null())
            .then(pl.lit(Pairing.REMOVED.value))
            .when(pl.col("baseline_hash").is_null())
            .then(pl.lit(Pairing.NEW.value))
            .when(pl.col("case_hash") != pl.col("baseline_hash"))
            .then(pl.lit(Pairing.EDITED.value))
            .otherwise(pl.lit(Pairing.PAIRED.value)),
        )
    )


def unpair_ungraded(pairs: pl.DataFrame, *sides: Evidence) -> pl.DataFrame:
    """Mark as edited the cases that no shared grader checked: they have nothing to compare."""
    for side in sides:
        lost = side.samples.filter(outcome_in(Outcome.UNGRADED), pl.col("full_outcome") != pl.col("outcome"))
        unshared = pl.col("case_id").is_in(lost["case_id"].implode()) & (pl.col("pairing") == "paired")
        pairs = pairs.with_columns(
            pairing=pl.when(unshared).then(pl.lit(Pairing.EDITED.value)).otherwise("pairing")
        )
    return pairs


def thin_categories(pairs: pl.DataFrame, unselected: pl.Series) -> list[Finding]:
    """Find the categories in which too few of the baseline's cases can still be compared.

    `unselected` has the baseline category of each case that is still in the suite, but was not run.
    """
    counts = (
        pl.concat(
            [
                pairs.select(category="baseline_category", kept=pl.col("pairing") == "paired"),
                pl.DataFrame({"category": unselected}).with_columns(kept=True),
            ]
        )
        .drop_nulls("category")
        .group_by("category")
        .agg(pl.col("kept").sum(), pl.len())
        .filter(pl.col("kept") < MIN_PAIRED * pl.col("len") - 1e-9)
        .sort("category")
    )
    return [
        Finding(
            FindingKind.PAIRING,
            FindingStatus.UNDECIDED,
            f"Only {kept} of the baseline's {size} cases in {category} can still be compared: "
            "the others were edited or removed. Accept a run to settle that.",
            category=category,
        )
        for category, kept, size in counts.iter_rows()
    ]


def vanished_checks(baseline: Evidence, run: Evidence) -> list[Finding]:
    """Find the checks that now apply to under half as many cases. A check that does not apply cannot fail."""
    answered = run.samples.filter(outcome_in(Outcome.PASS, Outcome.FAIL))
    sides = (
        side.grades.select("grader", "case_id").unique().join(answered, on="case_id", how="semi")
        for side in (baseline, run)
    )
    before, now = (dict(side["grader"].value_counts().rows()) for side in sides)
    return [
        Finding(
            FindingKind.CHECK,
            FindingStatus.WATCH,
            f"The check {check} applied to {cases:,} cases in the baseline, and to {now.get(check, 0):,} now.",
            measure=check,
        )
        for check, cases in sorted(before.items())
        if now.get(check, 0) < cases / 2
    ]


def unpair_unshared(pairs: pl.DataFrame, *sides: Evidence) -> pl.DataFrame:
    """Unpair the cases that no shared grader checked on one side: they have nothing to compare."""
    ungraded = outcome_in(Outcome.UNGRADED) & (pl.col("full_outcome") != pl.col("outcome"))
    return unpair(pairs, pl.concat([side.samples.filter(ungraded)["case_id"] for side in sides]))


def unpair(pairs: pl.DataFrame, case_ids: pl.Series) -> pl.DataFrame:
    chosen = pl.col("case_id").is_in(case_ids.implode()) & (pl.col("pairing") == Pairing.PAIRED.value)
    return pairs.with_columns(
        pairing=pl.when(chosen).then(pl.lit(Pairing.UNSHARED.value)).otherwise("pairing")
    )


def tallies(pairs: pl.DataFrame, run: Evidence, baseline: Evidence | None) -> pl.DataFrame:
    """Add to `pairs` each side's counts of passed and scored samples."""
    for prefix, side in (("", run), ("baseline_", baseline)):
        if side is not None:
            counts = side.samples.group_by("case_id").agg(
                PASSED.sum().alias(f"{prefix}passes"),
                PASSED.count().alias(f"{prefix}scored"),
            )
            pairs = pairs.join(counts, on="case_id", how="left")
    return pairs
