"""Measuring a judge against labels made by people."""
