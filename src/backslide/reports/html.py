"""A report as one page that works offline."""

import math
from collections import Counter
from typing import Any

from backslide.report import Report
from backslide.reports import explorer, layout, wording
from backslide.reports.samples import find_earlier, flip_outputs
from backslide.reports.templating import page
from backslide.reports.wording import Summary
from backslide.store.views import Views

_MOST_CATEGORIES, _FINEST, _MOST_BINS = 500, 24, 20


def render(report: Report) -> str:
    summary, earlier = report.to_dict(), find_earlier(report)
    # Costs and latencies of other cases would differ for no fault of the change.
    alike = earlier.views.rows(
        'from run_metrics where run_id = ? and "cases" = ?', earlier.run_id, summary["cases"]
    )
    ranges = {row["category"]: row for row in report.views.rows("from baseline_intervals")}
    rows = [row | {"before": ranges.get(row["category"])} for row in layout.category_rows(summary)]
    worse = wording.worse_flips(summary)
    blocked = {row["category"] for row in rows if row["regressed"]}
    culprits = [flip for flip in worse if flip["category"] in blocked] or worse
    reasons = Counter(flip["reason"] for flip in culprits if flip["reason"]).most_common(3)
    data = explorer.pack(report, earlier)
    data["spreads"] = {
        measure: _histogram(earlier.views, measure, report.run_id, earlier.run_id if alike else None)
        for measure in ("latency_ms", "cost_usd")
    }
    return page(
        "report.html",
        ["vendor/diff.min.js", "cases.js", "report.js"],
        data,
        summary=summary,
        compared=summary["baseline_run_id"] is not None,
        earlier=earlier,
        before=alike[0] if alike else None,
        pairing_note=layout.pairing_note(summary),
        blocking=layout.blocking(summary),
        rows=rows[:_MOST_CATEGORIES],
        total=layout.total_row(summary) | {"before": ranges.get(None)},
        worse=worse,
        culprits=culprits,
        reasons=reasons,
        examples=flip_outputs(report, earlier, _typical(culprits, rows, reasons)),
        unpaired={kind: layout.unpaired_ids(summary, kind) for kind in ("new", "edited", "removed")},
        models=report.views.rows('from models order by role desc, "calls" desc limit 20'),
        packed=data | {"detailed": explorer.DETAILED_CASES},
    )


def _typical(flips: list[Summary], rows: list[Summary], reasons: list[tuple[str, int]]) -> list[Summary]:
    """The largest drop, for the commonest reason if it can be, in the worst category or the two worst blocked."""
    common = [reason for reason, _ in reasons[:1]]
    best: dict[str, Summary] = {}
    for flip in sorted(flips, key=lambda flip: flip["reason"] not in common):
        best.setdefault(flip["category"], flip)
    shown = [row for row in rows if row["category"] in best]
    return [best[row["category"]] for row in shown[:2] if row is shown[0] or row["regressed"]]


def _histogram(views: Views, measure: str, run_id: str, baseline_id: str | None) -> dict[str, Any] | None:
    """Each side's share of samples in bins of equal ratio. An edge of 0 stands for amounts of exactly 0."""
    rows = views.rows(
        f"from histogram_of('{measure}', {_FINEST}) where run_id in (?, ?)", run_id, baseline_id
    )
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
