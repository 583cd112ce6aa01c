"""Comparing a run with its baseline, and storing the verdict."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import polars as pl

from backslide.baseline.changes import changes
from backslide.baseline.find import find_snapshot
from backslide.baseline.pairing import (
    GraderChanges,
    pair,
    tallies,
    thin_categories,
    unpair_ungraded,
    vanished_checks,
    with_ids_of,
)
from backslide.baseline.snapshot import Snapshot, evidence_of, snapshot_of
from backslide.gate.decide import decide
from backslide.gate.decision import Decision, Finding
from backslide.gate.evidence import Draw, Evidence
from backslide.gate.settings import Gate
from backslide.options import Selection
from backslide.report import Report
from backslide.store.files import Store, new_id, now
from backslide.store.runs import describe, find_run
from backslide.store.views import Views
from backslide.tasks.sample.sampler import only
from backslide.text.json import to_text
from backslide.text.keys import scrub_text
from backslide.text.phrases import listed


@dataclass
class Comparison:
    """`doubts` are reasons, known beforehand, why the run cannot pass."""

    views: Views
    run: Snapshot
    baseline: Snapshot | None
    gate: Gate
    selection: Selection
    doubts: list[Finding] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def decide(self, draw: Draw | None) -> tuple[Decision, pl.DataFrame]:
        """The gate's findings, and each case's tally on both sides."""
        run = self.run
        baseline = self.baseline and with_ids_of(self.baseline, run.cases)
        pairs = pair(baseline, run, self.selection)
        graders = GraderChanges.between(baseline or run, run)
        evidence, before, doubts = graders.common(run.evidence), None, list(self.doubts)
        if baseline:
            pairs = unpair_ungraded(pairs, evidence, graders.common(baseline.evidence))
            before = graders.of_baseline(baseline.evidence, pairs.filter(pairing="paired")["case_id"])
            self.details["changes"] = changes(self.views, baseline, run, pairs, graders)
            doubts += [*self._not_comparable(baseline, pairs, graders), *vanished_checks(before, evidence)]
        cases = (
            pairs.join(evidence.samples, on="case_id", how="semi")
            .with_columns(paired=pl.col("pairing") == "paired")
            .select("case_id", "category", "must_pass", "bug", "paired")
        )

        def look_again(wanted: Mapping[str, range]) -> Evidence:
            assert draw
            return graders.common(draw(wanted))

        decision = Decision()
        if cases.height:
            evidence = replace(evidence, random_code=self.details.get("random_code", False))
            decision = decide(cases, evidence, before, self.gate, look_again if draw else None)
        crashed = (run.evidence.samples["outcome"] == "task_error").all()
        if cases.height and crashed and not cases["bug"].all() and decision.verdict == "pass":
            message = "The task raised or timed out on every sample, so nothing was graded."
            doubts.append(Finding("coverage", "undecided", message))
        hidden = set(pairs.filter("holdout")["case_id"])
        decision.findings = [
            replace(finding, case_id=None) if finding.case_id in hidden else finding
            for finding in [*doubts, *decision.findings]
        ]
        return decision, tallies(pairs, evidence, before)

    def store(self, decision: Decision, counts: pl.DataFrame, *, own: bool, second_look: bool) -> Report:
        """The comparison's row comes last, so that it never stands without its tallies."""
        store, run_id = self.views.store, self.run.run_id
        keys = {"comparison_id": new_id(), "baseline_run_id": self.baseline.run_id if self.baseline else None}
        if self.baseline is None:
            counts = counts.filter("bug")
        store.write(
            run_id, "tallies", counts.with_columns(**{name: pl.lit(value) for name, value in keys.items()})
        )
        row = {
            **keys,
            "verdict": decision.verdict,
            "sensitivity": decision.sensitivity,
            "details": scrub_text(to_text(self.details)),
            "compared_at": now(),
            "own": own,
            "second_look": second_look,
            "answers": [asdict(finding) for finding in decision.findings],
        }
        store.write(run_id, "comparisons", [row])
        return Report(store, run_id, keys["comparison_id"])

    def _not_comparable(
        self, baseline: Snapshot, pairs: pl.DataFrame, graders: GraderChanges
    ) -> list[Finding]:
        if graders.edited:
            why = self.details.get("not_regraded", "")
            message = (
                f"Grades by {listed(graders.edited)} cannot be compared with the baseline's: the grader was edited, "
                f"or another version of its model judged. {why}Accept a run to settle that."
            )
            return [Finding("grader", "undecided", message)]
        if pairs["baseline_category"].drop_nulls().is_empty() and not pairs["bug"].all():
            return [
                Finding(
                    "pairing", "undecided", "The baseline has none of these cases. Accept a run that has."
                )
            ]
        # A smoke run sees every removed case but few of the others, so those that it left out count as kept.
        left_out = self.run.cases.filter(~pl.col("selected"), pl.lit(self.selection.smoke))
        return thin_categories(pairs, baseline.cases.join(left_out, on="case_id", how="semi")["category"])


def compare_stored(store: Store, baseline_name: str, run_name: str) -> Report:
    """Compare any two runs, on their stored samples alone, with the gate that the later one ran under."""
    run_id = find_run(store, run_name)
    baseline = find_snapshot(store, baseline_name)
    views = Views(store, [run_id, *baseline.cases["run_id"].unique()])
    run = describe(views, run_id)
    comparison = Comparison(
        views, snapshot_of(views, run_id), baseline, Gate(**run.gate), run.options.selection
    )
    if run.status != "complete":
        comparison.doubts.append(unfinished(run.message))
    own = views.rows(
        "select baseline_run_id, second_look, (details::json ->> 'alpha')::double as alpha, "
        "(details::json ->> 'random_code')::boolean as random_code, "
        "list_filter(answers, lambda item: item.kind in ('judge', 'pairwise')) as doubts "
        "from raw.comparisons where run_id = ? and own order by compared_at desc limit 1",
        run_id,
    )
    looked = False
    if own:
        # What the run drew and tested against its own baseline is evidence against no other.
        [row] = own
        same = row["baseline_run_id"] == baseline.run_id
        comparison.doubts += [Finding(**item) for item in row["doubts"] if same or item["kind"] == "judge"]
        comparison.details["random_code"] = bool(row["random_code"])
        if same and row["alpha"]:
            comparison.gate = replace(comparison.gate, alpha=row["alpha"])
        looked = same and row["second_look"]
    draw = _served_from(evidence_of(views, run_id, "second_look")) if looked else None
    return comparison.store(*comparison.decide(draw), own=False, second_look=looked)


def unfinished(reason: str | None) -> Finding:
    return Finding("unfinished", "undecided", reason or "The run did not finish.")


def _served_from(stored: Evidence) -> Draw:
    return lambda wanted: only(stored, wanted)
