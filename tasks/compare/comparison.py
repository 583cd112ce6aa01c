"""Pairing two runs, asking the gate, and storing its verdict."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace

import polars as pl

from backslide.baseline.changes import Change, changes
from backslide.baseline.coverage import line_up
from backslide.baseline.details import Details
from backslide.baseline.find import find_snapshot
from backslide.baseline.pairing import Pairing, tallies, with_ids_of
from backslide.baseline.snapshot import Snapshot, evidence_of, snapshot_of
from backslide.baseline.wear import worn_down
from backslide.gate.decide import decide
from backslide.gate.decision import Decision, Finding, FindingKind, FindingStatus
from backslide.gate.evidence import PASSED, Draw, Evidence, Probes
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

_NO_PROBES = (
    " The baseline has no probes, so a harmless rewording that flips a few cases may be blocked too. "
    "`backslide accept` draws them for model calls that it can see."
)
_NOT_PROBED = (
    " This run could draw no probes, so a harmless rewording that flips a few cases may be blocked too."
)
_OWN_COMPARISON = """
    select baseline_run_id, second_look, details, answers from raw.comparisons
    where run_id = ? and own order by compared_at desc limit 1
"""


@dataclass(frozen=True, slots=True)
class Compared:
    decision: Decision
    tallies: pl.DataFrame  # each case's passed and scored samples, on both sides
    changes: list[Change]
    baseline_checks: dict[str, dict[str, float | None]]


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

    def decide(self, draw: Draw | None, draw_probes: Draw | None = None) -> Compared:
        """Pair the cases and run the gate. `draw` and `draw_probes` give the samples of a second look."""
        run = self.run
        lineup = line_up(self.views, self.baseline, run, self.selection, self.gate, self.not_regraded)
        baseline, pairs, graders = lineup.baseline, lineup.pairs, lineup.graders
        findings = [*self.known_findings, *lineup.findings]
        sampled = lineup.evidence.samples.lazy().select("case_id").unique().collect(engine="streaming")
        cases = (
            pairs.join(sampled, on="case_id", how="semi")
            .with_columns(paired=pl.col("pairing") == Pairing.PAIRED.value)
            .select("case_id", "category", "must_pass", "bug", "paired")
        )
        new_probes: list[Evidence] = []

        def by_shared_graders(source: Draw | None, kept: list[Evidence]) -> Draw | None:
            if source is None:
                return None

            def drawn(wanted: Mapping[str, range]) -> Evidence:
                kept.append(graders.common(source(wanted)))
                return kept[-1]

            return drawn

        probes = None
        if self.baseline and self.baseline.probes:
            named = with_ids_of(replace(self.baseline, evidence=self.baseline.probes), run.cases)
            old_probes = graders.of_baseline(named.evidence, cases.filter("paired")["case_id"])
            probes = Probes(old_probes, by_shared_graders(draw_probes, new_probes))
        decision = Decision()
        if cases.height:
            evidence = replace(lineup.evidence, random_code=self.random_code)
            gate = replace(self.gate, alpha=self.alpha) if self.alpha else self.gate
            decision = decide(cases, evidence, lineup.before, gate, by_shared_graders(draw, []), probes)
        if baseline and decision.sensitivity and not self.gate.strict and not (probes and probes.draw):
            decision.sensitivity += _NOT_PROBED if probes else _NO_PROBES
        if baseline:
            findings += worn_down(baseline.cases, self.gate, _category_drops(decision))
        crashed = (run.evidence.samples["outcome"] == Outcome.TASK_ERROR.value).all()
        if cases.height and crashed and not cases["bug"].all() and decision.verdict == Verdict.PASS:
            message = "The task raised or timed out on every sample, so nothing was graded."
            findings.append(Finding(FindingKind.COVERAGE, FindingStatus.UNDECIDED, message))
        hidden = set(pairs.filter("holdout")["case_id"])
        decision.findings = [
            replace(finding, case_id=None) if finding.case_id in hidden else finding
            for finding in [*findings, *decision.findings]
        ]
        if not (baseline and lineup.before):
            # With nothing to compare, only the bug cases' tallies are read.
            bugs = pairs.filter("bug")
            samples = lineup.evidence.samples.filter(pl.col("case_id").is_in(bugs["case_id"].implode()))
            return Compared(decision, tallies(bugs, replace(lineup.evidence, samples=samples), None), [], {})
        counts = tallies(pairs, lineup.evidence, lineup.before)
        counts = counts.join(
            baseline.cases.select("case_id", baseline_source="run_id"), on="case_id", how="left"
        )
        counts = _with_probe_counts(counts, "baseline_", [probes.baseline] if probes else [])
        counts = _with_probe_counts(counts, "", new_probes)
        changed = changes(self.views, baseline, run, pairs, graders)
        return Compared(decision, counts, changed, _check_rates(lineup.before))

    def store(self, compared: Compared, *, own: bool, second_look: bool) -> Report:
        """Write the tallies, then the comparison, so that a reader who finds it finds them too."""
        decision, counts = compared.decision, compared.tallies
        details = Details(
            compared.changes,
            self.judges,
            self.alpha,
            self.random_code,
            self.not_regraded,
            compared.baseline_checks,
        )
        store, run_id = self.views.store, self.run.run_id
        keys = {"comparison_id": new_id(), "baseline_run_id": self.baseline.run_id if self.baseline else None}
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


def _category_drops(decision: Decision) -> dict[str | None, float]:
    return {
        finding.category: finding.baseline_value - finding.value
        for finding in decision.findings
        if finding.kind == FindingKind.CATEGORY
        and finding.baseline_value is not None
        and finding.value is not None
    }


def _with_probe_counts(counts: pl.DataFrame, prefix: str, drawn: list[Evidence]) -> pl.DataFrame:
    if not drawn:
        return counts
    samples = pl.concat(part.samples.select("case_id", passed=PASSED) for part in drawn)
    passed = pl.col("passed")
    by_case = samples.group_by("case_id").agg(
        passed.sum().alias(f"{prefix}probe_passes"), passed.count().alias(f"{prefix}probes")
    )
    return counts.join(by_case, on="case_id", how="left")


def _check_rates(side: Evidence) -> dict[str, dict[str, float | None]]:
    by_case = side.grades.group_by("grader", "case_id").agg(pl.mean("passed", "score"))
    by_check = by_case.group_by("grader").agg(pass_rate=pl.mean("passed"), mean_score=pl.mean("score"))
    return by_check.sort("grader").rows_by_key("grader", named=True, unique=True)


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
    draws = [
        evidence_of(views, run_id, phase).only if looked else None
        for phase in (Phase.SECOND_LOOK, Phase.PROBE)
    ]
    return comparison.store(comparison.decide(*draws), own=False, second_look=looked)


def unfinished(reason: str | None, out_of_budget: bool = False) -> Finding:
    message = reason or "The run did not finish."
    return Finding(
        FindingKind.UNFINISHED, FindingStatus.UNDECIDED, message, measure="budget" if out_of_budget else None
    )
