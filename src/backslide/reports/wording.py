"""The sentences that every format shares, as plain text. Each format escapes them for itself."""

import os
import shlex
from collections.abc import Iterable

from backslide.gate.decision import Finding, FindingKind, FindingStatus
from backslide.states import RunStatus, Verdict
from backslide.summary import Figures, PassRate, Summary
from backslide.text.escape import inert  # noqa: F401
from backslide.text.format import dollars, duration, one_line, p_value, percent  # noqa: F401
from backslide.text.phrases import listed, plural

VERDICTS = {Verdict.PASS: "PASS", Verdict.REGRESSION: "REGRESSION", Verdict.INCONCLUSIVE: "COULD NOT TELL"}
DASHBOARD = {
    "format_failure_rate": "format failures",
    "refusal_rate": "refused in scope",
    "compliance_rate": "complied out of scope",
    "adversarial_pass_rate": "adversarial passed",
    "escalation_rate": "escalated",
}
_ROLES = {"task": "Task", "judge": "Judges", "version_check": "Version checks"}


def interval(row: PassRate) -> str:
    return "-" if row.pass_low is None else f"{row.pass_low * 100:.0f}-{row.pass_high:.0%}"


def change(row: Figures) -> str:
    """The change in pass rate over the paired cases, in points."""
    if row.change is None:
        return "-"
    return "0" if abs(row.change * 100) < 0.05 else f"{row.change * 100:+.1f}"


def headline(summary: Summary) -> str:
    """The words after the verdict, as in REGRESSION "in refunds"."""
    if summary.verdict == Verdict.REGRESSION:
        names = summary.blocked_categories
        return f"in {listed(names, 5)}" if names else "over the whole suite"
    if summary.verdict == Verdict.INCONCLUSIVE:
        return "whether anything regressed"
    if not summary.compared:
        return "with no baseline to compare with"
    watched = summary.findings_with(FindingStatus.WATCH)
    return "with a drop to watch" if watched else "with no regression found"


def scope(summary: Summary) -> str:
    """One line on what was run, and against which baseline."""
    parts = [summary.run.suite + (f" ({summary.run.variant})" if summary.run.variant else "")]
    parts.append(f"{plural(summary.total.cases, 'case')}, {plural(summary.total.samples, 'sample')}")
    if summary.second_look_samples:
        parts.append(f"{summary.second_look_samples:,} more for a second look")
    parts.append(f"run {summary.run.run_id}")
    if summary.baseline_run_id:
        parts.append(f"baseline {summary.baseline_run_id}")
    return " · ".join(parts)


def findings(summary: Summary, status: FindingStatus) -> list[str]:
    return messages(summary.findings_with(status))


def messages(found: Iterable[Finding]) -> list[str]:
    """Each finding's message, once. If the run stopped early, only that is said: it explains the others."""
    chosen = [finding for finding in found if finding.message]
    chosen = [finding for finding in chosen if finding.kind == FindingKind.UNFINISHED] or chosen
    lines = (": ".join(filter(None, [finding.case_id, finding.message])) for finding in chosen)
    return list(dict.fromkeys(lines))


def blocking(summary: Summary) -> list[str]:
    """Why the run is blocked, the worst category first. A check that only repeats the pass rate is left out."""

    def drop(finding: Finding) -> tuple[str | None, float]:
        return finding.category, round(finding.deciding_drop or 0, 6)

    found = summary.findings_with(FindingStatus.REGRESSED)
    of_rates = {
        drop(finding) for finding in found if finding.kind in (FindingKind.OVERALL, FindingKind.CATEGORY)
    }
    kept = [
        finding for finding in found if finding.kind != FindingKind.CHECK or drop(finding) not in of_rates
    ]
    rank: dict[str | None, int] = {row.category: n for n, row in enumerate(summary.categories_worst_first)}
    last = (FindingKind.CHECK, FindingKind.SCORE)
    return messages(sorted(kept, key=lambda item: (item.kind in last, rank.get(item.category, len(rank)))))


def pairing_note(summary: Summary) -> str | None:
    """Say that only some cases were compared. Otherwise a failing new case looks like an overlooked drop."""
    paired = summary.total.paired_cases
    if not paired or paired == summary.total.cases:
        return None
    return f"The baseline, points and p are over the {plural(paired, 'case')} that both sides scored."


def bill(summary: Summary) -> list[str]:
    lines = []
    for row in summary.spend:
        parts = [f"{plural(row.calls, 'call')} ({row.replayed_calls:,} replayed)"]
        if row.failed_calls:
            parts.append(f"{row.failed_calls:,} failed or cut off, and not counted")
        if row.retries:
            parts.append(f"{row.retries:,} retried")
        if row.input_tokens is not None:
            parts.append(f"{row.input_tokens + (row.output_tokens or 0):,} tokens")
        if row.unpriced_calls:
            parts.append(f"cost unknown (no price for {plural(row.unpriced_calls, 'call')})")
        else:
            parts.append(f"cost {dollars(row.cost_usd)}")
        billed = dollars(row.billed_usd)
        if row.billed_usd is None and row.known_billed_usd:
            billed = f"over {dollars(row.known_billed_usd)} (incomplete)"
        lines.append(f"{_ROLES.get(row.role, row.role)}: {', '.join(parts)}, billed now {billed}.")
    if not any(row.role == "task" for row in summary.spend):
        lines.insert(0, "No model call was seen in the task, so none was replayed and its cost is unknown.")
    return lines


def dashboard(row: Figures) -> list[str]:
    rates = {words: getattr(row, name) for name, words in DASHBOARD.items()}
    return [f"{words} {percent(rate)}" for words, rate in rates.items() if rate is not None]


def latency(row: Figures) -> str:
    return f"Latency: p50 {duration(row.latency_p50_ms)}, p95 {duration(row.latency_p95_ms)}."


def notes(summary: Summary) -> list[str]:
    """Every remark that is not a finding. A poor judge is left out, since a finding names it."""
    judges = [judge.message for judge in summary.judges if judge.status != "poor"]
    return [*judges, *run_notes(summary), *filter(None, [summary.sensitivity])]


def run_notes(summary: Summary) -> list[str]:
    """The notes stored with the run, and one on the hold-out."""
    lines = list(summary.notes)
    if gap := summary.holdout:
        visible, hidden = (gap.visible_gain or 0) * 100, (gap.holdout_gain or 0) * 100
        gains = f"visible cases {visible:+.1f} points, hold-out {hidden:+.1f}"
        lines.append(
            f"Tuning has lifted the visible cases and not the hold-out: {gains}."
            if gap.overfit
            else f"Change since the baseline: {gains}."
        )
    return lines


def next_steps(summary: Summary, store_option: str = "") -> list[tuple[str, str]]:
    """The commands to run next, each with its purpose."""
    suite = shlex.quote(os.path.relpath(summary.run.suite_file)) if summary.run.suite_file else "SUITE.py"
    run, accept = f"backslide run {suite}{store_option}", f"backslide accept {suite}{store_option}"
    run += " --direct" * summary.run.options.execution.direct
    kinds = {finding.kind for finding in summary.findings_with(FindingStatus.UNDECIDED)}
    if summary.run.status == RunStatus.MIXED:
        return [(run, "start again")]
    if summary.run.status != RunStatus.COMPLETE:
        capped = any(
            one.kind == FindingKind.UNFINISHED and one.measure == "budget" for one in summary.findings
        )
        return [(f"{run} --resume{' --budget DOLLARS' * capped}", "finish the run")]
    steps = []
    examples = summary.worse or summary.errors
    if examples and summary.verdict != Verdict.PASS:
        case = shlex.quote(examples[0].case_id)
        steps.append((f"backslide show {summary.run.run_id}{store_option} --case {case}", "read the samples"))
    if summary.total.provider_errors or summary.total.grader_errors:
        steps.append((f"{run} --retry", "draw the errors again"))
    if summary.run.variant or not summary.run.is_full or FindingKind.COVERAGE in kinds:
        return steps
    if not summary.compared:
        steps.append((accept, "make this run the baseline, then commit the file"))
    elif summary.verdict == Verdict.REGRESSION:
        steps.append((accept, "if the change is intended"))
    elif (
        kinds & {FindingKind.GRADER, FindingKind.PAIRING}
        or summary.unpaired
        or findings(summary, FindingStatus.IMPROVED)
    ):
        steps.append((accept, "make this run the baseline"))
    return steps
