"""Graders that read the output as text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.matching import difference
from backslide.graders.reading import as_data, as_list, as_text, as_words, fold, listed, quoted, ungradable


def exact_match(*, case_sensitive: bool = False) -> Grader:
    """The output equals the reference answer, apart from case and outer space.

    Structures are compared by value, whatever their key order. Against a text, a list of references
    means any one of them.
    """

    def spelling(text: str) -> str:
        text = unicodedata.normalize("NFC", text.strip()).replace("\r\n", "\n")
        return text if case_sensitive else text.casefold()

    def grade(case: Case, output: Any) -> bool | Grade | None:
        expected = case.expect.get("output")
        if expected is None:
            return None
        if type(output) is str and type(expected) is str:
            if output == expected or spelling(output) == spelling(expected):
                return True
            if not expected.lstrip().startswith(("{", "[")):
                return Grade(False, reason=f"expected {quoted(expected)}, got {quoted(output)}")
        wanted, found = as_data(expected), as_data(output)
        if isinstance(found, str) and isinstance(wanted, list):
            wanted = {"$one_of": [as_text(choice) for choice in wanted]}
        elif isinstance(found, str) != isinstance(wanted, str):
            wanted, found = _cell(wanted, found), _cell(found, wanted)
        problem = difference(wanted, found, exact=True, spelling=spelling)
        return Grade(False, reason=problem) if problem else True

    return Grader(grade, "exact_match", ("exact_match", case_sensitive), quick=True)


def _cell(value: Any, other: Any) -> Any:
    """A spreadsheet has no types, so "8.50" meets 8.5 as a number, and "TRUE" meets True as text."""
    number, text = (value, other) if isinstance(other, str) else (other, value)
    if type(number) in (int, float) and re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?", text.strip()):
        return float(value) if isinstance(value, str) else value
    return as_text(value)


def contains(*texts: str, any_of: bool = False, case_sensitive: bool = False) -> Grader:
    """The output holds all the texts: those given, else `expect.contains`, else the reference answer."""
    given = _flat(texts)

    def grade(case: Case, output: Any) -> bool | Grade | None:
        wanted = given or as_list(case.expect.get("contains"))
        one_is_enough = any_of or not wanted
        if not (wanted := wanted or as_list(case.expect.get("output"))):
            return None
        found = _found(wanted, output, case_sensitive)
        if len(found) == len(wanted) or (found and one_is_enough):
            return True
        return Grade(False, reason=f"lacks {listed(text for text in wanted if text not in found)}")

    return Grader(grade, "contains", ("contains", given, any_of, case_sensitive), quick=True)


def forbids(*texts: str, case_sensitive: bool = False) -> Grader:
    """The output holds none of the texts given, and none of `expect.forbids`."""
    given = _flat(texts)

    def grade(case: Case, output: Any) -> bool | Grade | None:
        if not (banned := given + as_list(case.expect.get("forbids"))):
            return None
        found = _found(banned, output, case_sensitive)
        return Grade(False, reason=f"says {listed(found)}") if found else True

    return Grader(grade, "forbids", ("forbids", given, case_sensitive), quick=True)


def _flat(texts: Sequence[Any]) -> list[Any]:
    flat = [text for item in texts for text in (item if isinstance(item, list | tuple) else [item])]
    if not all(as_text(text).strip() for text in flat):
        raise InputError("An empty text is found in every output. Remove it from the grader.")
    return flat


def _found(texts: list[Any], output: Any, case_sensitive: bool) -> list[Any]:
    haystack = fold(as_words(output), case_sensitive)
    return [text for text in texts if fold(as_text(text), case_sensitive) in haystack]


def whole_words(phrase: str) -> str:
    """A pattern that finds "30 days" but not in "130 days", and "5" but not in "5.5" or "-5".

    Scripts that are written without spaces have no word edges to look for.
    """
    letter = r"[^\W\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]"
    before = rf"(?<!{letter})" if re.match(letter, phrase) else ""
    after = rf"(?!{letter})" if re.match(letter, phrase[-1:]) else ""
    before += r"(?<!\d[.,])(?<!\s-)(?<!^-)" if phrase[:1].isdigit() else ""
    after += r"(?![.,]\d)" if phrase[-1:].isdigit() else ""
    return before + re.escape(phrase) + after


def key_facts(*, threshold: float = 1.0) -> Grader:
    """The share of `expect.facts` that the output states, as whole words. A fact may list its wordings."""

    def grade(case: Case, output: Any) -> Grade | None:
        if not (facts := as_list(case.expect.get("facts"), "\n")):
            return None
        text = fold(as_words(output).replace("*", ""))
        missing = [
            fact
            for fact in facts
            if not any(re.search(whole_words(fold(as_text(way))), text) for way in as_list(fact))
        ]
        return Grade(
            score=(len(facts) - len(missing)) / len(facts),
            reason=f"lacks {listed(missing)}" if missing else None,
        )

    return Grader(grade, "key_facts", ("key_facts",), threshold, quick=True)


def compiled(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}") from None


def regex(pattern: str | re.Pattern[str] | None = None) -> Grader:
    """The pattern, or `expect.regex`, is found somewhere in the output."""
    given = None if pattern is None else compiled(pattern)

    def pattern_for(case: Case) -> re.Pattern[str] | None:
        if given or not (source := as_text(case.expect.get("regex"))):
            return given
        try:
            return compiled(source)
        except InputError as error:
            raise ungradable(case, str(error), "Mend expect.regex.") from None

    def grade(case: Case, output: Any) -> bool | Grade | None:
        if (wanted := pattern_for(case)) is None:
            return None
        return bool(wanted.search(as_text(output))) or Grade(False, reason=f"no match for {wanted.pattern}")

    return Grader(grade, "regex", ("regex", given), quick=True, validate=pattern_for)


def length(
    *, at_least: int = 0, at_most: int | None = None, unit: Literal["words", "characters", "lines"] = "words"
) -> Grader:
    counters = {"words": str.split, "characters": str, "lines": str.splitlines}
    if (
        unit not in counters
        or (at_most is None and not at_least)
        or (at_most is not None and at_least > at_most)
    ):
        raise InputError(
            f"length() needs at_least or at_most, in that order, and a unit of {listed(counters)}."
        )

    def grade(case: Case, output: Any) -> bool | Grade:
        count = len(counters[unit](as_words(output).strip()))  # type: ignore[operator]
        if count < at_least:
            return Grade(False, reason=f"{count} {unit}, fewer than {at_least}")
        if at_most is not None and count > at_most:
            return Grade(False, reason=f"{count} {unit}, more than {at_most}")
        return True

    return Grader(grade, "length", ("length", at_least, at_most, unit), quick=True)
