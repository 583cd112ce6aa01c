"""A report as the output of a notebook's cell. It has no script, and takes the notebook's own styles."""

from backslide.reports.reader import RunReader
from backslide.reports.templating import fill


def render(report: RunReader) -> str:
    summary = report.summary
    return fill(
        "notebook.html", summary=summary, rows=summary.categories_worst_first, compared=summary.compared
    )
