"""Ready-made graders."""

from backslide.graders.text import exact_match

__all__ = ["exact_match"]
