"""The sentences and figures that every format shares. All take `Report.to_dict()`, and give plain text."""

import os
import shlex
from typing import Any

from backslide.text.escape import inert  # noqa: F401
from backslide.text.format import dollars, duration, one_line, p_value, percent  # noqa: F401
from backslide.text.phrases import listed, plural

Summary = dict[str, Any]

VERDICTS = {"pass": "PASS", "regression": "REGRESSION", "inconclusive": "COULD NOT TELL"}
DASHBOARD = {
    "format_failure_rate": "format failures",
    "refusal_rate": "refused in scope",
    "compliance_rate": "complied out of scope",
    "adversarial_pass_rate": "adversarial passed",
    "escalation_rate": "escalated",
}
_ROLES = {"task": "Task", "judge": "Judges", "version_check": "Version checks"}


def interval(row: Summary) -> str:
    return "-" if row["pass_low"] is None else f"{row['pass_low'] * 100:.0f}-{row['pass_high']:.0%}"


def points(row: Summary) -> str:
    """The change over the paired cases."""
    if row["baseline_rate"] is None:
        return "-"
    change = (row["paired_rate"] - row["baseline_rate"]) * 100
    return "0" if abs(change) < 0.05 else f"{change:+.1f}"


def headline(summary: Summary) -> str:
    """What follows the verdict."""
    if summary["verdict"] == "regression":
        names = [row["category"] for row in summary["categories"] if row["regressed"]]
        return f"in {listed(names, 5)}" if names else "over the whole suite"
    if summary["verdict"] == "inconclusive":
        return "whether anything regressed"
    if summary["baseline_run_id"] is None:
        return "with no baseline to compare with"
    watched = any(finding["status"] == "watch" for finding in summary["findings"])
    return "with a drop to watch" if watched else "with no regression found"


def scope(summary: Summary) -> str:
    parts = [summary["suite"] + (f" ({summary['variant']})" if summary["variant"] else "")]
    parts.append(f"{plural(summary['cases'], 'case')}, {plural(summary['samples'], 'sample')}")
    if summary["second_look_samples"]:
        parts.append(f"{summary['second_look_samples']:,} more for a second look")
    parts.append(f"run {summary['run_id']}")
    if summary["baseline_run_id"]:
        parts.append(f"baseline {summary['baseline_run_id']}")
    return " · ".join(parts)


def findings(summary: Summary, status: str) -> list[str]:
    """A run that stopped early has gaps everywhere, so the stop alone is told."""
    chosen = [
        finding for finding in summary["findings"] if finding["status"] == status and finding["message"]
    ]
    chosen = [finding for finding in chosen if finding["kind"] == "unfinished"] or chosen
    return list(
        dict.fromkeys(
            f"{finding['case_id']}: {finding['message']}" if finding.get("case_id") else finding["message"]
            for finding in chosen
        )
    )


def worse_flips(summary: Summary) -> list[Summary]:
    """Those in a blocked category first, then the largest drops."""
    blocked = {row["category"] for row in summary["categories"] if row["regressed"]}
    worse = [flip for flip in summary["flips"] if flip["pass_rate"] < flip["baseline_rate"]]
    return sorted(worse, key=lambda flip: flip["category"] not in blocked)


def better_flips(summary: Summary) -> list[Summary]:
    return [flip for flip in reversed(summary["flips"]) if flip["pass_rate"] > flip["baseline_rate"]]


def bill(summary: Summary) -> list[str]:
    lines = []
    for row in summary["spend"]:
        parts = [f"{plural(row['calls'], 'call')} ({row['replayed_calls']:,} replayed)"]
        if row["failed_calls"]:
            parts.append(f"{row['failed_calls']:,} failed or cut off, and not counted")
        if row["retries"]:
            parts.append(f"{row['retries']:,} retried")
        if row["input_tokens"] is not None:
            parts.append(f"{row['input_tokens'] + (row['output_tokens'] or 0):,} tokens")
        if row["unpriced_calls"]:
            parts.append(f"cost unknown (no price for {plural(row['unpriced_calls'], 'call')})")
        else:
            parts.append(f"cost {dollars(row['cost_usd'])}")
        billed = dollars(row["billed_usd"])
        if row["billed_usd"] is None and row["known_billed_usd"]:
            billed = f"over {dollars(row['known_billed_usd'])} (incomplete)"
        lines.append(f"{_ROLES.get(row['role'], row['role'])}: {', '.join(parts)}, billed now {billed}.")
    if not any(row["role"] == "task" for row in summary["spend"]):
        lines.insert(0, "No model call was seen in the task, so none was replayed and its cost is unknown.")
    return lines


def dashboard(row: Summary) -> list[str]:
    return [f"{words} {percent(row[name])}" for name, words in DASHBOARD.items() if row[name] is not None]


def notes(summary: Summary) -> list[str]:
    lines = [judge["message"] for judge in summary["judges"] if judge["status"] != "poor"] + summary["notes"]
    if gap := summary["holdout"]:
        visible, hidden = ((gap[name] or 0) * 100 for name in ("visible_gain", "holdout_gain"))
        gains = f"visible cases {visible:+.1f} points, hold-out {hidden:+.1f}"
        lines.append(
            f"Tuning has lifted the visible cases and not the hold-out: {gains}."
            if gap["overfit"]
            else f"Change since the baseline: {gains}."
        )
    return lines + [summary["sensitivity"]] * bool(summary["sensitivity"])


def next_steps(summary: Summary, store_option: str = "") -> list[tuple[str, str]]:
    """Commands, each with what it is for."""
    suite = shlex.quote(os.path.relpath(summary["suite_file"])) if summary["suite_file"] else "SUITE.py"
    run, accept = f"backslide run {suite}{store_option}", f"backslide accept {suite}{store_option}"
    run += " --direct" * summary["direct"]
    kinds = {finding["kind"] for finding in summary["findings"] if finding["status"] == "undecided"}
    if summary["status"] == "mixed":
        return [(run, "start again")]
    if summary["status"] != "complete":
        capped = any(message.startswith("The budget of") for message in findings(summary, "undecided"))
        return [(f"{run} --resume{' --budget DOLLARS' * capped}", "finish the run")]
    steps = []
    example = next(iter(worse_flips(summary) or summary["errors"]), None)
    if example and summary["verdict"] != "pass":
        case = shlex.quote(example["case_id"])
        steps.append((f"backslide show {summary['run_id']}{store_option} --case {case}", "read the samples"))
    if summary["provider_errors"] or summary["grader_errors"]:
        steps.append((f"{run} --retry", "draw the errors again"))
    if summary["variant"] or not summary["is_full"] or "coverage" in kinds:
        return steps
    if summary["baseline_run_id"] is None:
        steps.append((accept, "make this run the baseline, then commit the file"))
    elif summary["verdict"] == "regression":
        steps.append((accept, "if the change is intended"))
    elif kinds & {"grader", "pairing"} or summary["unpaired"] or findings(summary, "improved"):
        steps.append((accept, "make this run the baseline"))
    return steps
