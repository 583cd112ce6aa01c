"""What the Markdown, the pages and the notebook show alike, from `Report.to_dict()`."""

from collections import Counter

from backslide.reports import wording
from backslide.reports.wording import Summary
from backslide.text.phrases import plural

_ORDER = {"regressed": 0, "undecided": 1, "watch": 2}


def category_rows(summary: Summary) -> list[Summary]:
    """The worst first, each with a `mark`: regressed, undecided, watch, improved or nothing."""
    worse = Counter(
        flip["category"] for flip in summary["flips"] if flip["pass_rate"] < flip["baseline_rate"]
    )
    rows = [
        row
        | {
            "mark": "regressed" if row["regressed"] else (row["status"] or "").removeprefix("ok"),
            "worse": worse[row["category"]],
        }
        for row in summary["categories"]
    ]
    return sorted(
        rows,
        key=lambda row: (
            _ORDER.get(row["mark"], len(_ORDER)),
            (row["paired_rate"] or 0) - (row["baseline_rate"] or 0),
            row["pass_rate"] or 0,
        ),
    )


def total_row(summary: Summary) -> Summary:
    return summary | {"category": "All cases", "mark": "", "worse": 0}


def pairing_note(summary: Summary) -> str | None:
    """Without it, a new case that fails would look like a drop that the gate overlooked."""
    paired = summary["paired_cases"]
    if not paired or paired == summary["cases"]:
        return None
    return f"The baseline, points and p are over the {plural(paired, 'case')} that both sides scored."


def unpaired_ids(summary: Summary, pairing: str) -> list[str]:
    return [case["case_id"] for case in summary["unpaired"] if case["pairing"] == pairing]


def blocking(summary: Summary) -> list[str]:
    """Why the run is blocked, the worst category first. A check that only repeats the pass rate is left out."""
    found = [finding for finding in summary["findings"] if finding["status"] == "regressed"]

    def drop(finding: Summary) -> tuple[str | None, float]:
        return finding.get("category"), round(finding.get("deciding_drop") or 0, 6)

    told = {drop(finding) for finding in found if finding["kind"] in ("overall", "category")}
    kept = [finding for finding in found if finding["kind"] != "check" or drop(finding) not in told]
    rank = {row["category"]: position for position, row in enumerate(category_rows(summary))}
    kept.sort(
        key=lambda item: (item["kind"] in ("check", "score"), rank.get(item.get("category"), len(rank)))
    )
    return wording.findings({"findings": kept}, "regressed")
