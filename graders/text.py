"""Graders that read the output as text."""

from typing import Any

from backslide.case import Case
from backslide.grade import Grade, Grader
from backslide.jsontext import to_text


def exact_match() -> Grader:
    """The output equals the reference answer, apart from case and outer space."""

    def grade(case: Case, output: Any) -> bool | Grade | None:
        expected = case.expect.get("output")
        if expected is None:
            return None
        if to_text(output).strip().casefold() == to_text(expected).strip().casefold():
            return True
        return Grade(False, reason=f"expected {expected!r}")

    return Grader(grade, "exact_match", identity={"kind": "exact_match"}, quick=True)
