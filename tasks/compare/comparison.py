"""Pairing two runs, asking the gate, and storing its verdict."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import polars as pl

from backslide.baseline.changes import Change, changes
from backslide.baseline.details import Details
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
from backslide.gate.decision import Decision, Finding, FindingKind, FindingStatus
from backslide.gate.evidence import Draw, Evidence
from backslide.gate.settings import Gate
from backslide.grade import JudgeStatus
from backslide.options import Selection
from backslide.report import Report
from backslide.states import Outcome, Phase, RunStatus, Verdict
from backslide.store.files import Store, new_id, now
from backslide.store.runs import describe, find_run
from backslide.store.views import Views
from backslide.text.json import to_text
from backslide.text.keys import scrub_text
from backslide.text.phrases import listed

_OWN_COMPARISON = """
    select baseline_run_id, second_look, details, answers from raw.comparisons
    where run_id = ? and own order by compared_at desc limit 1
"""


@dataclass(frozen=True, slots=True)
class Compared:
    decision: Decision
    tallies: pl.DataFrame  # each case's passed and scored samples, on both sides
    changes: list[Change]


@dataclass(slots=True)
class RunComparison:
    """A run, its baseline, and what is known before the gate looks at them. `Details` explains the last fields."""

    views: Views
    run: Snapshot
    baseline: Snapshot | None
    gate: Gate
    selection: Selection
    known_findings: list[Finding] = field(default_factory=list)
    judges: list[JudgeStatus] = field(default_factory=list)
    alpha: float | None = None
    random_code: bool = False
    not_regraded: str = ""

    def decide(self, draw: Draw | None) -> Compared:
        """Pair the cases and run the gate. `draw` gives the samples of a second look."""
        run, changed = self.run, []
        baseline = self.baseline and with_ids_of(self.baseline, run.cases)
        pairs = pair(baseline, run, self.selection)
        graders = GraderChanges.between(baseline or run, run)
        evidence, before, findings = graders.common(run.evidence), None, list(self.known_findings)
        if baseline:
            pairs = unpair_ungraded(pairs, evidence, graders.common(baseline.evidence))
            before = graders.of_baseline(baseline.evidence, pairs.filter(pairing="paired")["case_id"])
            changed = changes(self.views, baseline, run, pairs, graders)
            findings += [*self._not_comparable(baseline, pairs, graders), *vanished_checks(before, evidence)]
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
            evidence = replace(evidence, random_code=self.random_code)
            gate = replace(self.gate, alpha=self.alpha) if self.alpha else self.gate
            decision = decide(cases, evidence, before, gate, look_again if draw else None)
        crashed = (run.evidence.samples["outcome"] == Outcome.TASK_ERROR.value).all()
        if cases.height and crashed and not cases["bug"].all() and decision.verdict == Verdict.PASS:
            message = "The task raised or timed out on every sample, so nothing was graded."
            findings.append(Finding(FindingKind.COVERAGE, FindingStatus.UNDECIDED, message))
        hidden = set(pairs.filter("holdout")["case_id"])
        decision.findings = [
            replace(finding, case_id=None) if finding.case_id in hidden else finding
            for finding in [*findings, *decision.findings]
        ]
        return Compared(decision, tallies(pairs, evidence, before), changed)

    def store(self, compared: Compared, *, own: bool, second_look: bool) -> Report:
        """Write the tallies, then the comparison, so that a reader who finds it finds them too."""
        decision, counts = compared.decision, compared.tallies
        details = Details(compared.changes, self.judges, self.alpha, self.random_code, self.not_regraded)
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
            "details": scrub_text(to_text(details)),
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
            message = (
                f"Grades by {listed(graders.edited)} cannot be compared with the baseline's: the grader was edited, "
                f"or another version of its model judged. {self.not_regraded}Accept a run to settle that."
            )
            return [Finding(FindingKind.GRADER, FindingStatus.UNDECIDED, message)]
        if pairs["baseline_category"].drop_nulls().is_empty() and not pairs["bug"].all():
            return [
                Finding(
                    FindingKind.PAIRING,
                    FindingStatus.UNDECIDED,
                    "The baseline has none of these cases. Accept a run that has.",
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
    comparison = RunComparison(
        views, snapshot_of(views, run_id), baseline, Gate(**run.gate), run.options.selection
    )
    if run.status != RunStatus.COMPLETE:
        comparison.known_findings.append(unfinished(run.message))
    looked = False
    for own in views.rows(_OWN_COMPARISON, run_id):
        # The second look and the pairwise tests hold only against the baseline that they were made for.
        same, details = own["baseline_run_id"] == baseline.run_id, Details.from_json(own["details"])
        kept = (FindingKind.JUDGE, FindingKind.PAIRWISE) if same else (FindingKind.JUDGE,)
        comparison.known_findings += [Finding(**row) for row in own["answers"] if row["kind"] in kept]
        comparison.random_code, comparison.alpha = details.random_code, details.alpha if same else None
        looked = same and own["second_look"]
    draw = evidence_of(views, run_id, Phase.SECOND_LOOK).only if looked else None
    return comparison.store(comparison.decide(draw), own=False, second_look=looked)


def unfinished(reason: str | None, out_of_budget: bool = False) -> Finding:
    message = reason or "The run did not finish."
    return Finding(
        FindingKind.UNFINISHED, FindingStatus.UNDECIDED, message, measure="budget" if out_of_budget else None
    )
