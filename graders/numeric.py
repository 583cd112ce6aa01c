"""Comparing numbers as numbers."""

from decimal import Decimal
from typing import Any, Literal

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.expectations import references, ungradable
from backslide.graders.judging.reader import ModelReader
from backslide.graders.numerals import Numeral, final_numeral, numerals, prepared
from backslide.graders.reading import answer_of, as_words, quoted

_ROUNDING = Decimal("1e-9")
_BE_CLEAR = "Have the reply end with one number in digits, or pass after= or model= to number()."


def number(
    *,
    tolerance: float = 0,
    relative: float = 0,
    after: str | None = None,
    percent: Literal["number", "fraction"] = "number",
    decimal: Literal[".", ","] = ".",
    model: str | None = None,
    **params: Any,
) -> Grader:
    """The output's announced or last number, or the first one behind the last `after`, equals the reference answer.

    `percent` says whether 35% is 35 or 0.35. `decimal` settles 1,234 and 1.234; the likes of 3,5 and
    1.234,56 can be read only one way. With `model`, that model reads every output that is more than a number.
    """
    if percent not in ("number", "fraction") or decimal not in (".", ",") or min(tolerance, relative) < 0:
        raise InputError(
            'number() takes percent="number" or "fraction", decimal="." or ",", and no negative tolerance.'
        )
    reader, marker = ModelReader("number", model, params), after and prepared(after).strip()

    def read(value: Any) -> tuple[list[Numeral], bool]:
        """The numbers of a value, behind the marker if it has one, and whether it has."""
        if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
            return [Numeral(exact, 0, 0)] if (exact := Decimal(str(value))).is_finite() else [], True
        written = as_words(value)
        if after and after in written and not (marker and marker in prepared(written)):
            text, marked = prepared(written.rpartition(after)[2]), True  # The marker is itself markup.
        else:
            text = prepared(written)
            marked = bool(marker and marker in text)
            text = text.rpartition(marker)[2] if marker else text
        found = numerals(text, decimal, percent == "fraction")
        # The answer is put last.
        final = None if marked else final_numeral(text, found)
        return sorted(found, key=lambda one: one is final), marked

    def reference(case: Case, answer: Any) -> Decimal:
        if len(found := read(answer)[0]) != 1:
            raise ungradable(
                case,
                f"the reference answer {quoted(answer)} is not one number",
                "Mend it, or keep number() from this case with graders.customize(..., when=...).",
            )
        return found[0].value

    def wanted(case: Case) -> list[Decimal]:
        return [reference(case, answer) for answer in references(case)]

    def close(actual: Decimal, expected: Decimal) -> bool:
        whole = expected == expected.to_integral() and actual == actual.to_integral()
        share = max(Decimal(str(relative)), 0 if whole else _ROUNDING)
        return abs(actual - expected) <= max(Decimal(str(tolerance)), share * abs(expected))

    def grade(case: Case, output: Any) -> Grade | None:
        """Its final answer is the same number as the reference."""
        if not (right := wanted(case)):
            return None
        answer = answer_of(output) if not isinstance(output, Decimal) else output
        found, marked = read(answer)
        if after and isinstance(answer, str):
            found = found[:1] if marked else []
        is_bare = len(found) == 1 and (marked or not any(map(str.isalpha, as_words(answer))))
        if model and not (is_bare and not found[0].doubt):
            found = numerals(prepared(reader.text(case, output)), ".", percent == "fraction")
            if len(found) != 1:
                return Grade(False, reason="the output gives no single number as its answer")
        if not found:
            return Grade(
                False,
                reason=f"no number{f' after {quoted(after)}' if after else ''} in the output. {_BE_CLEAR}",
            )
        if found[-1].doubt:
            return Grade(False, reason=f"{found[-1].doubt[:200]}. {_BE_CLEAR}")
        reason = f"read {found[-1].value:f}, expected {' or '.join(f'{one:f}' for one in right)}"
        return Grade(any(close(found[-1].value, one) for one in right), reason=reason[:200])

    identity = ("number", tolerance, relative, after, percent, decimal)
    return reader.fit(Grader(grade, "number", identity, quick=True, validate=wanted, version=2))
