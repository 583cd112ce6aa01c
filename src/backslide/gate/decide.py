"""From two runs' samples to a decision."""

import polars as pl

from backslide.gate.decision import Decision, Finding
from backslide.gate.evidence import Draw, Evidence
from backslide.gate.exact import drop_p
from backslide.gate.settings import Gate

SCORED = ("pass", "fail", "task_error")


def decide(
    cases: pl.DataFrame, run: Evidence, baseline: Evidence | None, gate: Gate, draw: Draw | None
) -> Decision:
    """Test the stored samples of each category, and apply the floors."""
    findings = []
    outcome = pl.col("full_outcome" if "full_outcome" in run.samples.columns else "outcome")
    samples = run.samples.join(cases, on="case_id")
    for category, share in (
        samples.group_by("category").agg(outcome.is_in(SCORED).mean()).sort("category").rows()
    ):
        if share < gate.min_coverage:
            message = f"Only {share:.0%} of the samples in {category} were scored."
            findings.append(Finding("coverage", "undecided", message, category, value=share))
    rates = samples.filter(outcome.is_in(SCORED)).group_by("case_id").agg(rate=(outcome == "pass").mean())
    if gate.threshold is not None and len(rates) and (rate := rates["rate"].mean()) < gate.threshold:
        message = f"The pass rate, {rate:.1%}, is below the threshold of {gate.threshold:.1%}."
        findings.append(Finding("threshold", "regressed", message, value=rate))
    if baseline is None:
        return Decision([Finding("overall", "ok"), *findings])
    paired = _tally(baseline).join(_tally(run), on="case_id").join(cases, on="case_id").sort("case_id")
    groups = [(name, rows) for (name,), rows in sorted(paired.partition_by("category", as_dict=True).items())]
    for category, rows in [(None, paired), *groups]:
        x0, n0, x1, n1 = (rows[name].to_numpy().astype(int) for name in ("x", "n", "x_right", "n_right"))
        finding = Finding("overall" if category is None else "category", "ok", category=category)
        findings.append(finding)
        if len(rows):
            finding.baseline_value, finding.value = float((x0 / n0).mean()), float((x1 / n1).mean())
            finding.p_value, drop = drop_p(x0, n0, x1, n1), finding.baseline_value - finding.value
            if drop > gate.allowed_drop(category) and finding.p_value <= gate.alpha / (len(groups) + 1):
                finding.status, finding.deciding_drop, finding.deciding_p = "regressed", drop, finding.p_value
                finding.message = f"{category or 'The pass rate'} dropped {drop * 100:.0f} points."
    return Decision(findings)


def _tally(side: Evidence) -> pl.DataFrame:
    scored = side.samples.filter(pl.col("outcome").is_in(SCORED))
    return scored.group_by("case_id").agg(x=(pl.col("outcome") == "pass").sum(), n=pl.len())
