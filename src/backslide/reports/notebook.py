"""A report as the output of a notebook's cell. It has no script, and takes the notebook's own styles."""

from backslide.report import Report
from backslide.reports import layout
from backslide.reports.templating import fill


def render(report: Report) -> str:
    summary = report.to_dict()
    return fill(
        "notebook.html",
        summary=summary,
        rows=layout.category_rows(summary),
        total=layout.total_row(summary),
        compared=summary["baseline_run_id"] is not None,
    )
