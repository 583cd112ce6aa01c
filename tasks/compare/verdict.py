"""OLD."""

from backslide.tasks.compare import compare, judges_changed, summarize

__all__ = ["compare", "judges_changed", "summarize"]
