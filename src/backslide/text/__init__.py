"""Formatting, escaping and masking text."""
