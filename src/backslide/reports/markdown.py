"""A report as Markdown."""

from backslide.report import Report


def render(report: Report) -> str:
    return "\n".join(f"    {line}" for line in str(report).splitlines())
