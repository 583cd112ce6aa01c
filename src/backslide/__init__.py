"""Catch regressions in LLM applications."""

from backslide import graders
from backslide.calls.settings import Models, Price, Usage
from backslide.case import Case
from backslide.errors import InputError
from backslide.gate.settings import Gate
from backslide.grade import Grade

__all__ = ["Case", "Gate", "Grade", "InputError", "Models", "Price", "Usage", "graders"]
