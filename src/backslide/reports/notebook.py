"""A report as the output of a notebook's cell. It has no script, and takes the notebook's own styles."""

from backslide.reports.category_table import category_table
from backslide.reports.next_steps import next_steps, store_option
from backslide.reports.reader import RunReader
from backslide.reports.templating import fill


def render(report: RunReader) -> str:
    summary = report.summary
    steps = next_steps(summary, store_option(report.store))
    return fill("notebook.html", summary=summary, table=category_table(summary, 30), steps=steps)
