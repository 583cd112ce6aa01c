"""Lining a run up with its baseline: which cases and graders can be compared."""

from dataclasses import dataclass, replace

import polars as pl

from backslide.baseline.snapshot import INLINE, Snapshot, hidden_id
from backslide.gate.decision import Finding
from backslide.gate.evidence import SCORED, Evidence
from backslide.options import Selection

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
        shared = pl.col("source").is_in(self.shared)
        verdicts = (
            evidence.grades.filter(shared)
            .group_by("case_id", "sample")
            .agg(failed=(~pl.col("passed")).any(), errored=pl.col("passed").has_nulls())
        )
        outcome = (
            pl.when(pl.col("outcome").is_in(["task_error", "provider_error"]))
            .then("outcome")
            .when("failed")
            .then(pl.lit("fail"))
            .when("errored")
            .then(pl.lit("grader_error"))
            .when(pl.col("failed").is_null())
            .then(pl.lit("ungraded"))
            .otherwise(pl.lit("pass"))
        )
        joined = samples.join(verdicts, on=["case_id", "sample"], how="left")
        return Evidence(joined.with_columns(outcome=outcome).drop("failed", "errored"), evidence.grades)

    def of_baseline(self, evidence: Evidence, paired: pl.Series) -> Evidence:
        """The paired cases alone, without the grades of rulers that the run does not have."""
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
    """A case that only new, edited or removed graders checked has nothing left to compare."""
    for side in sides:
        lost = side.samples.filter(pl.col("outcome") == "ungraded", pl.col("full_outcome") != "ungraded")
        unshared = pl.col("case_id").is_in(lost["case_id"].implode()) & (pl.col("pairing") == "paired")
        pairs = pairs.with_columns(pairing=pl.when(unshared).then(pl.lit("edited")).otherwise("pairing"))
    return pairs


def thin_categories(pairs: pl.DataFrame, unselected: pl.Series) -> list[Finding]:
    """`unselected` has the baseline category of each case that is still in the suite, but was not run."""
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
            "pairing",
            "undecided",
            f"Only {kept} of the baseline's {size} cases in {category} can still be compared: "
            "the others were edited or removed. Accept a run to settle that.",
            category=category,
        )
        for category, kept, size in counts.iter_rows()
    ]


def vanished_checks(baseline: Evidence, run: Evidence) -> list[Finding]:
    """A check that no longer applies cannot fail, so its going is worth a look."""
    answered = run.samples.filter(pl.col("outcome").is_in(["pass", "fail"]))
    sides = (
        side.grades.select("grader", "case_id").unique().join(answered, on="case_id", how="semi")
        for side in (baseline, run)
    )
    before, now = (dict(side["grader"].value_counts().rows()) for side in sides)
    return [
        Finding(
            "check",
            "watch",
            f"The check {check} applied to {cases:,} cases in the baseline, and to {now.get(check, 0):,} now.",
            measure=check,
        )
        for check, cases in sorted(before.items())
        if now.get(check, 0) < cases / 2
    ]


def tallies(pairs: pl.DataFrame, run: Evidence, baseline: Evidence | None) -> pl.DataFrame:
    for prefix, side in (("", run), ("baseline_", baseline)):
        if side is not None:
            counts = side.samples.group_by("case_id").agg(
                (pl.col("outcome") == "pass").sum().alias(f"{prefix}passes"),
                pl.col("outcome").is_in(SCORED).sum().alias(f"{prefix}scored"),
            )
            pairs = pairs.join(counts, on="case_id", how="left")
    return pairs
