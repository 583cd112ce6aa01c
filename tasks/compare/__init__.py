"""Comparing a run with its baseline. `step.py` has the step that the flow calls."""
