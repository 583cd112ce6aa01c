"""Asking a model for a verdict: the client, the prompts, and reading the reply."""
