"""Comparing numbers as numbers."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.reading import as_text, as_words, quoted, ungradable

_SCALES = {"k": 3, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMBER = re.compile(
    r"""
    (?<![a-z\d])(?<![a-z]-)(?<!\d[.,])                  # not the tail of H2O, doc-3 or another number
    (?P<minus>(?<![)%])[-−–][$€£¥]?)?
    (?P<digits>\d+(?:[.,]\d+|['’\u00a0\u202f\u2009]\d{3}(?!\d))*|(?<!\.)\.\d+)
    (?:e(?P<exponent>[-+]?\d{1,3})(?!\d)|/(?P<divisor>[1-9]\d*)(?![\d/]))?
    (?:(?P<scale>k|\ (?:thousand|million|billion|trillion))\b)?
    (?P<percent>\ ?(?:%|percent\b))?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LATEX = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}|\{(,)\}|\\(?=[$%])")
_ROUNDING = Decimal("1e-9")


def number(
    *,
    tolerance: float = 0,
    relative: float = 0,
    after: str | None = None,
    percent: Literal["number", "fraction"] = "number",
    decimal: Literal[".", ","] = ".",
) -> Grader:
    """The output's last number, or the first one behind the last `after`, equals the reference answer.

    `percent` says whether 35% is 35 or 0.35. `decimal` settles 1,234 and 1.234; the likes of 3,5 and
    1.234,56 can be read only one way.
    """
    if percent not in ("number", "fraction") or decimal not in (".", ",") or min(tolerance, relative) < 0:
        raise InputError(
            'number() takes percent="number" or "fraction", decimal="." or ",", and no negative tolerance.'
        )

    def read(value: Any) -> list[Decimal]:
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return [exact] if (exact := Decimal(str(value))).is_finite() else []
        return list(_numbers(as_words(value), decimal, percent == "fraction"))

    def reference(case: Case) -> Decimal | None:
        expected = case.expect.get("output")
        if not as_text(expected).strip():
            return None
        if after and isinstance(expected, str):
            expected = expected.rpartition(after)[2]
        if len(found := read(expected)) != 1:
            raise ungradable(
                case,
                f"the reference answer {quoted(expected)} is not one number",
                "Mend it, or keep number() from this case with graders.customize(..., when=...).",
            )
        return found[0]

    def grade(case: Case, output: Any) -> Grade | None:
        if (expected := reference(case)) is None:
            return None
        if after and isinstance(output, str):
            found = read(output.rpartition(after)[2])[:1] if after in output else []
        else:
            found = read(output)
        if not found:
            return Grade(False, reason=f"no number{f' after {quoted(after)}' if after else ''} in the output")
        actual = found[-1]
        whole = expected == expected.to_integral() and actual == actual.to_integral()
        share = max(Decimal(str(relative)), 0 if whole else _ROUNDING)
        close = abs(actual - expected) <= max(Decimal(str(tolerance)), share * abs(expected))
        return Grade(close, reason=f"read {actual:f}, expected {expected:f}"[:200])

    identity = ("number", tolerance, relative, after, percent, decimal)
    return Grader(grade, "number", identity, quick=True, validate=reference)


def _numbers(text: str, decimal: str, percent_is_fraction: bool) -> Iterator[Decimal]:
    text = _LATEX.sub(lambda m: f"{m[1]}/{m[2]}" if m[1] else m[3] or "", text)
    for match in _NUMBER.finditer(text):
        for digits in _ungrouped(match["digits"], decimal):
            power = int(match["exponent"] or 0) + _SCALES.get((match["scale"] or "").strip().lower(), 0)
            power -= 2 if match["percent"] and percent_is_fraction else 0
            value = Decimal(f"{'-' if match['minus'] else ''}{digits}e{power}")
            yield value / Decimal(match["divisor"]) if match["divisor"] else value


def _ungrouped(digits: str, decimal: str) -> list[str]:
    """Plain decimal spellings: one as a rule, several for a list like 1,2,3, and none for version 1.2.3."""
    digits = re.sub(r"[^\d.,]", "", digits)
    for point in (decimal, "," if decimal == "." else "."):
        group = "[,]" if point == "." else "[.]"
        if re.fullmatch(rf"(\d*|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})([{point}]\d+)?", digits):
            return [re.sub(group, "", digits).replace(",", ".")]
    return [part for part in digits.split(",") if part.count(".") < 2]
