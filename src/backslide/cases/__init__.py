"""Case files: reading them, choosing among them, and keeping them honest."""
