"""The gate: from two runs' samples to a verdict."""
