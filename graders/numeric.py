"""Comparing numbers as numbers."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.expectations import references, ungradable
from backslide.graders.reading import as_words, quoted

_SCALES = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "million": 6, "b": 9, "bn": 9, "billion": 9}
_SCALES |= {"t": 12, "tn": 12, "trillion": 12}
_NUMBER = re.compile(
    r"""
    (?<![a-z\d])(?<![a-z]-)(?<!\d[.,])                  # not the tail of H2O, doc-3 or another number
    (?P<minus>(?:(?<![)%])[-–]|negative\ )[*_`]{0,3})?
    (?P<money>[$€£¥][*_`]{0,3})?
    (?:(?P<whole>\d+)\ (?=\d{1,2}/[1-9]\d?(?![\d/])))?  # of 1 1/2
    (?P<digits>[1-9]\d{0,2}(?:\ \d{3}(?![\d/]))+(?:[.,]\d+)?
        |\d+(?:[.,]\d+|['’]\d{3}(?!\d))*|(?<!\.)\.\d+)
    (?:(?:e|\ ?[x×*·]\ ?10\^)(?P<exponent>[-+]?\d{1,3})(?!\d)
        |\^(?P<power>-?[1-9]\d?)(?!\.?\d)
        |/(?P<divisor>-?(?:[1-9]\d*(?:,\d{3})*(?:\.\d+)?|0\.0*[1-9]\d*))(?![\d/]))?
    (?:\*{0,3}(?P<scale>k|\ ?(?:thousand|million|billion|trillion|[mbt]n)
        |(?(money)[mbt]|(?-i:[MB])))\b)?             # 5m is metres, unless it is money
    (?P<percent>\ ?(?:%|percent\b))?
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SIGNS = str.maketrans("‐‒−⁄", "---/", "\u200b\u2060\ufeff\u00ad")
#: Other notations, rewritten in turn as the one above. What only looks like a number is dropped.
_REWRITES = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"(?<=\d)(?=[¼-¾⅐-⅞]|\\[dt]?frac)": " ",
        r"⁻?[⁰¹²³⁴-⁹]+": r"^\g<0>",
        r"[^\x00-\x7f]+": lambda found: unicodedata.normalize("NFKC", found[0]).translate(_SIGNS),
        r"\\[dt]?frac\{(-?[\d.]+)\}\{(-?[\d.]+)\}": r"\1/\2",
        r"\{(,)\}|\\(?=[$%])|\\!": r"\1",
        r"\\[,; ]": " ",
        r"(?i)(?:^|(?<=\bis )|(?<=[:=] ))minus (?=[\d$€£¥])": "-",  # a sign, and no subtraction
        r"\\times|\\cdot": "×",
        r"\^\{(-?\d+)\}": r"^\1",
        r"(?<=[^\d\[])\^-?\d+": "",  # a unit's power, as in m^2
        r"(?<=[^:=\[\n])(?<![:=] )(?<!is )\[\^?\d{1,3}(?:[,-] ?\d{1,3})*\]": "",  # a citation
    }.items()
]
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

    def reference(case: Case, answer: Any) -> Decimal:
        if after and isinstance(answer, str):
            answer = answer.rpartition(after)[2]
        if len(found := read(answer)) != 1:
            raise ungradable(
                case,
                f"the reference answer {quoted(answer)} is not one number",
                "Mend it, or keep number() from this case with graders.customize(..., when=...).",
            )
        return found[0]

    def wanted(case: Case) -> list[Decimal]:
        return [reference(case, answer) for answer in references(case)]

    def close(actual: Decimal, expected: Decimal) -> bool:
        whole = expected == expected.to_integral() and actual == actual.to_integral()
        share = max(Decimal(str(relative)), 0 if whole else _ROUNDING)
        return abs(actual - expected) <= max(Decimal(str(tolerance)), share * abs(expected))

    def grade(case: Case, output: Any) -> Grade | None:
        if not (right := wanted(case)):
            return None
        if after and isinstance(output, str):
            found = read(output.rpartition(after)[2])[:1] if after in output else []
        else:
            found = read(output)
        if not found:
            return Grade(False, reason=f"no number{f' after {quoted(after)}' if after else ''} in the output")
        reason = f"read {found[-1]:f}, expected {' or '.join(f'{one:f}' for one in right)}"
        return Grade(any(close(found[-1], one) for one in right), reason=reason[:200])

    identity = ("number", tolerance, relative, after, percent, decimal)
    return Grader(grade, "number", identity, quick=True, validate=wanted)


def _numbers(text: str, decimal: str, percent_is_fraction: bool) -> Iterator[Decimal]:
    for pattern, plain in _REWRITES:
        text = pattern.sub(plain, text)  # type: ignore[call-overload]
    for match in _NUMBER.finditer(text):
        for digits in _ungrouped(match["digits"], decimal):
            value = Decimal(digits)
            if match["power"] and value and len(digits) < 100:
                value **= int(match["power"])
            if match["divisor"]:
                value = value / Decimal(match["divisor"].replace(",", "")) + Decimal(match["whole"] or 0)
            shift = int(match["exponent"] or 0) + _SCALES.get((match["scale"] or "").strip().lower(), 0)
            shift -= 2 if match["percent"] and percent_is_fraction else 0
            value = Decimal(f"{value:f}e{shift}")
            yield value.copy_negate() if match["minus"] else value


def _ungrouped(digits: str, decimal: str) -> list[str]:
    """Plain decimal spellings: one as a rule, several for a list like 1,2,3, and none for version 1.2.3."""
    digits = re.sub(r"[^\d.,]", "", digits)
    for point in (decimal, "," if decimal == "." else "."):
        group = "[,]" if point == "." else "[.]"
        if re.fullmatch(rf"(\d*|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})([{point}]\d+)?", digits):
            return [re.sub(group, "", digits).replace(",", ".")]
    return [part for part in digits.split(",") if part.count(".") < 2]
