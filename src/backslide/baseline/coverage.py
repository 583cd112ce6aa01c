"""Accounting for all that the baseline covered and this run does not.

Whatever leaves the comparison could hide a regression, so it passes through here: a grader, a check, a case or a
category. Unless the user left it out by name, or it is too little to matter, the run could not tell.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from backslide.baseline.graders import GraderChanges
from backslide.baseline.pairing import Pairing, pair, tallies, unpair, unpair_unshared, with_ids_of
from backslide.baseline.snapshot import INLINE, Snapshot
from backslide.gate.comparison import ROUNDING
from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.gate.evidence import Evidence, outcome_in
from backslide.gate.exact import Counts, count_p
from backslide.gate.settings import Gate
from backslide.options import Selection
from backslide.states import Outcome
from backslide.store.views import Views, quote
from backslide.text.phrases import listed, plural

#: The share of a category's baseline cases that must still be comparable.
MIN_PAIRED = 0.9
#: How unlikely by chance the loss must be, for a check that applied to only some samples of a case.
_CHECK_LEVEL = 0.001
_SETTLE = "If that is meant, accept a run."
#: Why a case cannot be compared, each with the words for it.
_LOSSES = {
    "removed": "removed",
    "edited": "edited",
    "hidden": "marked as hold-out",
    "moved": "moved to a category that would hide a drop",
}


@dataclass(frozen=True, slots=True)
class Lineup:
    """A run and its baseline, cut down to what can be compared, with findings on the rest."""

    baseline: Snapshot | None  # with the ids of its hold-out cases restored
    pairs: pl.DataFrame  # see `pair`
    graders: GraderChanges
    evidence: Evidence  # the run's, by the shared graders
    before: Evidence | None  # the baseline's, for the paired cases
    findings: list[Finding]


def line_up(
    views: Views,
    baseline: Snapshot | None,
    run: Snapshot,
    selection: Selection,
    gate: Gate,
    not_regraded: str = "",
) -> Lineup:
    """Pair the cases and the graders. `not_regraded` says why today's graders did not grade the baseline."""
    baseline = baseline and with_ids_of(baseline, run.cases)
    pairs, graders = pair(baseline, run, selection), GraderChanges.between(baseline or run, run)
    evidence = graders.common(run.evidence)
    if baseline is None:
        return Lineup(None, pairs, graders, evidence, None, [])
    before = graders.of_baseline(baseline.evidence, pairs.filter(pairing=Pairing.PAIRED.value)["case_id"])
    if graders.differing:
        pairs = unpair_unshared(pairs, evidence, before)
    findings = [*_graders(graders, not_regraded)]
    if other_user := _other_simulated_user(baseline, run):
        findings.append(_undecided(FindingKind.PAIRING, other_user))
        query = f"select distinct case_id from raw.calls where run_id = {quote(run.run_id)} and role = 'user'"
        pairs = unpair(pairs, views.frame(query)["case_id"])
    if graders.differing or other_user:
        before = graders.of_baseline(baseline.evidence, pairs.filter(pairing=Pairing.PAIRED.value)["case_id"])
    if not findings:  # Otherwise the cases and checks that are lost have been told of, by their cause.
        findings += _cases(_fates(views, baseline, run, selection, tallies(pairs, evidence, before)), pairs)
        findings += _checks(before, evidence, pairs, gate)
    return Lineup(baseline, pairs, graders, evidence, before, findings)


def _graders(graders: GraderChanges, not_regraded: str) -> Iterator[Finding]:
    if graders.removed:
        message = f"The baseline was also graded by {listed(graders.removed)}, which the suite no longer has."
        yield _undecided(FindingKind.GRADER, f"{message} {_SETTLE}")
    steps = {
        "the grader was edited": (graders.edited, _SETTLE),
        "another version of its model judged": (graders.rejudged, _SETTLE),
        "Backslide's upgrade changed that grader": (
            graders.upgraded,
            "Check out the code that the baseline was made from, run it and accept that run.",
        ),
    }
    for cause, (names, step) in steps.items():
        if names:
            shown = listed("the case file's checks" if name == INLINE else name for name in names)
            message = (
                f"Grades by {shown} cannot be compared with the baseline's: {cause}. {not_regraded}{step}"
            )
            yield _undecided(FindingKind.GRADER, message)


def _other_simulated_user(baseline: Snapshot, run: Snapshot) -> str | None:
    before, now = (
        sorted({row["served_model"] or row["model"] or "" for row in side.models if row["role"] == "user"})
        for side in (baseline, run)
    )
    if not (before and now) or before == now:
        return None
    return (
        f"The simulated user's model changed from {listed(before)} to {listed(now)}, so its conversations "
        f"cannot be compared with the baseline's. {_SETTLE}"
    )


def _fates(
    views: Views, baseline: Snapshot, run: Snapshot, selection: Selection, pairs: pl.DataFrame
) -> pl.DataFrame:
    """Give each of the baseline's cases its `category` there, and its `fate` in this run.

    The fate is `paired`, `skipped` (unchanged, but thinned out by --smoke or --difficulty), `frozen`, or one of
    `_LOSSES`. Cases that the user left out by name have no row.
    """
    now = run.cases.select(
        "case_id",
        "selected",
        must_pass_now="must_pass",
        hash_now="case_hash",
        held_now="holdout",
        category_now="category",
    )
    worse = pl.col("passes") / pl.col("scored") < pl.col("baseline_passes") / pl.col("baseline_scored")
    merged = pl.col("baseline_category").drop_nulls().n_unique().over("category") > 1
    cases = (
        baseline.cases.filter("selected")
        .select("case_id", "category", "case_hash", "holdout", "must_pass")
        .join(now, on="case_id", how="left")
        .join(pairs.select("case_id", "pairing", diluted=worse & merged), on="case_id", how="left")
    )
    ran, gone = pl.col("selected").fill_null(False), pl.col("hash_now").is_null()
    named_out = pl.lit(bool(selection.ids))
    if selection.categories:
        named_out |= ~pl.col("category").is_in(selection.categories)
    if not selection.holdout:
        named_out |= pl.col("holdout") & pl.col("held_now").fill_null(True)
    cases = cases.filter(ran | ~named_out)
    hidden = ~ran & pl.col("held_now") & pl.lit(not selection.holdout)
    frozen: list[str] = []
    if cases.select(hidden.any()).item():
        frozen = views.column("select case_id from raw.cases where run_id = ? and frozen", run.run_id)
    fates = {
        "removed": gone,
        "frozen": hidden & pl.col("case_id").is_in(frozen),
        "hidden": hidden,
        "edited": (pl.col("case_hash") != pl.col("hash_now")) | (pl.col("pairing") != Pairing.PAIRED.value),
        "skipped": ~ran,
        "moved": pl.col("diluted") & (pl.col("category") != pl.col("category_now")),
        "paired": pl.lit(True),
    }
    fate = pl.coalesce(pl.when(applies).then(pl.lit(name)) for name, applies in fates.items())
    return cases.select("category", fate=fate, must_pass=pl.col("must_pass") | pl.col("must_pass_now"))


def _cases(fates: pl.DataFrame, pairs: pl.DataFrame) -> Iterator[Finding]:
    if fates.is_empty() and not pairs["bug"].all():
        yield _undecided(FindingKind.PAIRING, "The baseline has none of these cases. Accept a run that has.")
    by_category: dict[str, dict[str, int]] = {}
    for category, fate, count in fates.group_by("category", "fate").len().sort("category").rows():
        by_category.setdefault(category, {})[fate] = count
    for category, counts in by_category.items():
        size = sum(counts.values()) - counts.get("frozen", 0)
        kept = counts.get("paired", 0) + counts.get("skipped", 0)
        if kept < MIN_PAIRED * size - ROUNDING:
            lost = ", ".join(f"{counts[fate]:,} {words}" for fate, words in _LOSSES.items() if fate in counts)
            message = (
                f"Only {kept} of the baseline's {size} cases in {category} can still be compared ({lost})."
            )
            yield _undecided(FindingKind.PAIRING, f"{message} {_SETTLE}", category)
        elif "paired" not in counts:
            message = (
                f"This run has none of the baseline's cases in {category}, so that category was not checked. "
                "Run more cases, or name the categories that you want with --category."
            )
            yield _undecided(FindingKind.PAIRING, message, category)
    # An edited must-pass case is still run, and still has to pass.
    unchecked = fates.filter("must_pass", pl.col("fate").is_in(["removed", "hidden"]))
    for category, count in unchecked["category"].value_counts().sort("category").rows():
        message = f"This run lacks {plural(count, 'must-pass case')} that the baseline has in {category}."
        yield _undecided(FindingKind.PAIRING, f"{message} {_SETTLE}", category)
    if hidden := int((fates["fate"] == "hidden").sum()):
        message = f"Now marked as hold-out, and so not compared: {plural(hidden, 'case')} of the baseline."
        yield Finding(FindingKind.PAIRING, FindingStatus.WATCH, message)
    if frozen := int((fates["fate"] == "frozen").sum()):
        message = (
            f"`cases freeze` has moved {plural(frozen, 'case')} of the baseline into the hold-out. "
            "Only runs with --holdout compare those."
        )
        yield Finding(FindingKind.PAIRING, FindingStatus.WATCH, message)


def _checks(baseline: Evidence, run: Evidence, pairs: pl.DataFrame, gate: Gate) -> Iterator[Finding]:
    """Find the checks that no longer apply to passing samples. A check that does not apply cannot fail.

    Such a check is undecided in a category where failing those samples would be a drop past `max_drop`.
    """
    before, now = _applied(baseline), _applied(run)
    keys = ["case_id", "grader"]
    checks = pl.concat([before.select(keys), now.select(keys)]).unique()
    for prefix, side, applied in (("old", baseline, before), ("new", run, now)):
        passes = side.samples.filter(outcome_in(Outcome.PASS)).group_by("case_id").len(prefix)
        checks = checks.join(passes, on="case_id").join(
            applied.rename({"len": f"{prefix}_applied"}), keys, "left"
        )
    old_share, new_share = pl.col("old_applied") / pl.col("old"), pl.col("new_applied") / pl.col("new")
    checks = checks.fill_null(0).with_columns(lost=old_share - new_share)
    if not (checks["lost"] > 0).any():
        return
    paired = pairs.filter(pairing=Pairing.PAIRED.value).select(
        "case_id", "category", size=pl.len().over("category")
    )
    groups = checks.join(paired, on="case_id").sort("category", "grader")
    for (category, check), cases in groups.group_by("category", "grader", maintain_order=True):
        if cases["lost"].sum() / cases["size"][0] <= gate.allowed_drop(category) + ROUNDING:
            continue
        # Where a check comes and goes by itself, as on outputs that may or may not cite, chance is ruled out.
        steady = cases.select((old_share == 1).all() & (pl.col("old").max() > 1)).item()
        counts = Counts(
            *(cases[name].to_numpy().astype(int) for name in ("old_applied", "old", "new_applied", "new"))
        )
        if (
            steady
            or (cases["old_applied"].sum() == cases["size"][0] == len(cases))
            or count_p(counts) < _CHECK_LEVEL
        ):
            message = (
                f"The check {check} no longer applies to {plural(int((cases['lost'] > 0).sum()), 'case')} in "
                f"{category} that passed without it. Read their outputs. {_SETTLE}"
            )
            yield Finding(FindingKind.CHECK, FindingStatus.UNDECIDED, message, category, measure=check)


def _applied(side: Evidence) -> pl.DataFrame:
    """Count, for each case and check, the passing samples that the check applied to."""
    passing = side.samples.filter(outcome_in(Outcome.PASS))
    return side.grades.join(passing, on=["case_id", "sample"], how="semi").group_by("case_id", "grader").len()


def _undecided(kind: FindingKind, message: str, category: str | None = None) -> Finding:
    return Finding(kind, FindingStatus.UNDECIDED, message, category)
