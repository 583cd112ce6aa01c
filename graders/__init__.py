"""Ready-made graders."""
