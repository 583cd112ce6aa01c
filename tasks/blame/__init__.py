"""The steps of blame, which finds the edits that broke a run."""
