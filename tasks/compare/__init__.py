"""Comparing a run with its baseline, and giving the verdict."""
