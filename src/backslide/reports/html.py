"""A report as one page that works offline."""

import math
from collections import Counter
from typing import Any

from backslide.report import Report
from backslide.reports import explorer, layout, wording
from backslide.reports.samples import both_sides, flip_outputs
from backslide.reports.templating import page
from backslide.reports.wording import Summary
from backslide.store.views import Views

_MOST_CATEGORIES, _FINEST, _MOST_BINS = 500, 24, 20


def render(report: Report) -> str:
    summary, both = report.to_dict(), both_sides(report)
    baseline_id = summary["baseline_run_id"]
    before = next(iter(both.rows("from run_metrics where run_id = ?", baseline_id)), None)
    ranges = {row["category"]: row for row in report.views.rows("from baseline_intervals")}
    rows = [row | {"before": ranges.get(row["category"])} for row in layout.category_rows(summary)]
    worse = wording.worse_flips(summary)
    blocked = {row["category"] for row in rows if row["regressed"]}
    culprits = [flip for flip in worse if flip["category"] in blocked] or worse
    reasons = Counter(flip["reason"] for flip in culprits if flip["reason"]).most_common(3)
    data = explorer.pack(report, both)
    data["spreads"] = {
        measure: _histogram(both, measure, report.run_id, baseline_id)
        for measure in ("latency_ms", "cost_usd")
    }
    return page(
        "report.html",
        ["vendor/diff.min.js", "cases.js", "report.js"],
        data,
        summary=summary,
        compared=baseline_id is not None,
        before=before,
        blocking=layout.blocking(summary),
        rows=rows[:_MOST_CATEGORIES],
        total=layout.total_row(summary) | {"before": ranges.get(None)},
        worse=worse,
        culprits=culprits,
        reasons=reasons,
        example=next(iter(flip_outputs(report, _typical(culprits, rows, reasons))), None),
        unpaired={kind: layout.unpaired_ids(summary, kind) for kind in ("new", "edited", "removed")},
        models=report.views.rows('from models order by role desc, "calls" desc limit 20'),
        packed=data | {"detailed": explorer.DETAILED_CASES},
    )


def _typical(flips: list[Summary], rows: list[Summary], reasons: list[tuple[str, int]]) -> list[Summary]:
    """The largest drop in the worst category, for the commonest reason if it has one."""
    rank = {row["category"]: place for place, row in enumerate(rows)}
    common = [reason for reason, _ in reasons[:1]]
    return sorted(flips, key=lambda flip: (rank[flip["category"]], flip["reason"] not in common))[:1]


def _histogram(both: Views, measure: str, run_id: str, baseline_id: str | None) -> dict[str, Any] | None:
    """Each side's share of samples in bins of equal ratio. An edge of 0 stands for amounts of exactly 0."""
    rows = both.rows(f"from histogram_of('{measure}', {_FINEST})")
    bins = [row["bin"] for row in rows if row["bin"] is not None]
    if not bins or all(row["run_id"] != run_id for row in rows):
        return None
    low = min(bins)
    width = math.ceil((max(bins) - low + 1) / _MOST_BINS)
    places = range(-any(row["bin"] is None for row in rows), (max(bins) - low) // width + 1)
    sides: dict[str | None, Counter[int]] = {run_id: Counter(), baseline_id: Counter()}
    for row in rows:
        sides[row["run_id"]][-1 if row["bin"] is None else (row["bin"] - low) // width] += row["samples"]
    now, before = (
        [side[place] / side.total() for place in places] if side else None
        for side in (sides[run_id], sides[baseline_id])
    )
    edges = [0 if place < 0 else 10 ** ((low + place * width) / _FINEST) for place in places]
    return {"edges": edges, "now": now, "before": before}
