"""Lining a run up with its baseline: which cases and graders can be compared."""

from dataclasses import dataclass, replace

import polars as pl

from backslide.baseline.snapshot import INLINE, Snapshot, hidden_id
from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.evidence import PASSED, Evidence, outcome_in
from backslide.grade import OUTCOME_BY_PASSED
from backslide.options import Selection
from backslide.states import UNANSWERED, Outcome

MIN_PAIRED = 0.9


@dataclass(frozen=True, slots=True)
class GraderChanges:
    new: list[str]
    removed: list[str]
    edited: list[str]  # Its code or settings differ, or another version of its model judged.
    shared: list[str]

    @classmethod
    def between(cls, baseline: Snapshot, run: Snapshot) -> "GraderChanges":
        both = [name for name in run.graders if name in baseline.graders]

        def differs(name: str) -> bool:
            # A judge that was never called has no version, and no grade that could be compared wrongly.
            versions = baseline.judge_versions(name), run.judge_versions(name)
            return baseline.graders[name] != run.graders[name] or (
                all(versions) and versions[0] != versions[1]
            )

        # The checks in a case file come and go with their cases. Only their judge can change apart from them.
        edited = [name for name in both if differs(name)]
        return cls(
            new=[name for name in run.graders if name not in (*both, INLINE)],
            removed=[name for name in baseline.graders if name not in (*both, INLINE)],
            edited=edited,
            shared=[name for name in (*both, INLINE) if name not in edited],
        )

    @property
    def differing(self) -> list[str]:
        return self.new + self.removed + self.edited

    def common(self, evidence: Evidence) -> Evidence:
        """Outcomes as the shared graders alone give them. `full_outcome` keeps what all graders gave."""
        samples = evidence.samples.with_columns(full_outcome=pl.col("outcome"))
        if not self.differing:
            return Evidence(samples, evidence.grades)
        grades = evidence.grades.filter(pl.col("source").is_in(self.shared))
        graded = grades.group_by("case_id", "sample").agg(
            graded=pl.coalesce(
                pl.when(pl.col("passed").eq_missing(passed).any()).then(pl.lit(outcome.value))
                for passed, outcome in OUTCOME_BY_PASSED.items()
            )
        )
        regraded = pl.col("graded").fill_null(Outcome.UNGRADED.value)
        outcome = pl.when(outcome_in(*UNANSWERED)).then("outcome").otherwise(regraded)
        joined = samples.join(graded, on=["case_id", "sample"], how="left")
        return Evidence(joined.with_columns(outcome=outcome).drop("graded"), evidence.grades)

    def of_baseline(self, evidence: Evidence, paired: pl.Series) -> Evidence:
        """The baseline's evidence for the paired cases, with the grades of the shared graders only."""
        wanted = pl.col("case_id").is_in(paired.implode())
        grades = evidence.grades.filter(wanted, pl.col("source").is_in(self.shared))
        return self.common(Evidence(evidence.samples.filter(wanted), grades))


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
            pairing=pl.lit("new"), baseline_category=pl.lit(None, pl.String)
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
            .then(pl.lit("removed"))
            .when(pl.col("baseline_hash").is_null())
            .then(pl.lit("new"))
            .when(pl.col("case_hash") != pl.col("baseline_hash"))
            .then(pl.lit("edited"))
            .otherwise(pl.lit("paired")),
        )
    )


def unpair_ungraded(pairs: pl.DataFrame, *sides: Evidence) -> pl.DataFrame:
    """Mark as edited the cases that no shared grader checked: they have nothing to compare."""
    for side in sides:
        lost = side.samples.filter(outcome_in(Outcome.UNGRADED), pl.col("full_outcome") != pl.col("outcome"))
        unshared = pl.col("case_id").is_in(lost["case_id"].implode()) & (pl.col("pairing") == "paired")
        pairs = pairs.with_columns(pairing=pl.when(unshared).then(pl.lit("edited")).otherwise("pairing"))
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
