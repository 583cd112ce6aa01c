"""Comparing a structured value with the one expected, and saying where they part."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from backslide.graders.reading import MISSING, as_data, as_text, fold, quoted
from backslide.graders.visible import rendered
from backslide.graders.words import marked_like

SameText = Callable[[str, str], bool]  # of the expected text and the actual one


def reads_the_same(expected: str, actual: str) -> bool:
    actual = marked_like(expected, actual)
    return fold(expected) == fold(actual) or fold(expected) == fold(rendered(actual))


def difference(
    expected: Any, actual: Any, *, exact: bool, same: SameText = reads_the_same, path: str = ""
) -> str | None:
    """The first difference, or None. Unless `exact`, objects may have keys beyond those expected.

    1 equals 1.0, but neither equals true or "1". In place of a value, `{"$one_of": [...]}` allows several,
    and `"$optional": true` beside it lets the key be left out.
    """

    def within(wanted: Any, found: Any, step: Any = None) -> str | None:
        below = path if step is None else f"{path}.{step}".lstrip(".")
        return difference(wanted, found, exact=exact, same=same, path=below)

    where = path or "the value"
    choices = expected.get("$one_of") if isinstance(expected, dict) else None
    choices = choices if isinstance(choices, list) else None
    if actual is MISSING:
        return None if choices is not None and expected.get("$optional") else f"{where} is missing"
    if choices is not None:
        if any(within(choice, actual) is None for choice in choices):
            return None
        return f"{where} is {quoted(actual)}, expected one of {quoted(choices)}"
    if isinstance(expected, dict) and isinstance(actual, dict):
        if exact and (extra := [key for key in actual if key not in expected]):
            return f"{where} has the unexpected key {quoted(extra[0])}"
        found = (within(item, actual.get(key, MISSING), key) for key, item in expected.items())
        return next(filter(None, found), None)
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return next(filter(None, map(within, expected, actual, range(len(actual)))), None)
    if _equal(expected, actual, same):
        return None
    return f"{where} is {quoted(actual)}, expected {quoted(expected)}"


def in_one_type(one: Any, other: Any) -> tuple[Any, Any]:
    """A spreadsheet has no types, so "8.50" meets 8.5 as a number, and "TRUE" meets True as text."""
    one, other = as_data(one), as_data(other)
    if isinstance(one, str) == isinstance(other, str):
        return one, other
    value, text = (one, other) if isinstance(other, str) else (other, one)
    if type(value) in (int, float) and re.fullmatch(
        r"-?(0|[1-9]\d{0,300})(\.\d+)?", bare := fold(rendered(text))
    ):
        number = float(bare) if "." in bare else int(bare)
        return (value, number) if value is one else (number, value)
    return as_text(one), as_text(other)


def _equal(expected: Any, actual: Any, same: SameText) -> bool:
    types = {type(expected), type(actual)}
    if types == {str}:
        return same(expected, actual)
    if float in types and types <= {int, float}:
        # Rounding explains a difference in a fraction, never one between whole numbers.
        if expected % 1 == 0 == actual % 1:
            return Decimal(str(expected)) == Decimal(str(actual))
        return math.isclose(expected, actual, rel_tol=1e-12)
    return len(types) == 1 and expected == actual
