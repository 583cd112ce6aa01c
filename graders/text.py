"""Graders that read the output as text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence, Set
from typing import Any, Literal

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.expectations import (
    alternatives,
    banned_texts,
    expected,
    expected_list,
    is_list,
    references,
    ungradable,
)
from backslide.graders.matching import difference, in_one_type
from backslide.graders.reading import as_list, as_text, as_words, fold, listed, quoted, unstyled

# Chinese and Japanese have no spaces, so each character counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3000-\u9fff\uff01-\uff0f]+")


def exact_match(*, case_sensitive: bool = False) -> Grader:
    """The output equals the reference answer, apart from case and outer space.

    Structures are compared by value, whatever their key order. A list means the whole list, and
    `{"$one_of": [...]}` any one of several answers.
    """

    def spelling(text: str) -> str:
        text = unicodedata.normalize("NFC", text.strip()).replace("\r\n", "\n")
        return text if case_sensitive else text.casefold()

    def grade(case: Case, output: Any) -> bool | Grade | None:
        if (reference := expected(case, "output")) is None:
            return None
        if type(output) is str and type(reference) is str:
            if output == reference or spelling(output) == spelling(reference):
                return True
            if not reference.lstrip().startswith(("{", "[")):
                return Grade(False, reason=f"expected {quoted(reference)}, got {quoted(output)}")
        problems = [
            difference(*in_one_type(answer, output), exact=True, spelling=spelling)
            for answer in alternatives(reference)
        ]
        return Grade(False, reason="; ".join(filter(None, problems[:5]))) if all(problems) else True

    identity = ("exact_match", case_sensitive)
    return Grader(grade, "exact_match", identity, quick=True, validate=lambda case: expected(case, "output"))


def contains(*texts: str, any_of: bool = False, case_sensitive: bool = False) -> Grader:
    """The output holds all the texts: those given, else `expect.contains`, else the reference answer.

    A reference answer must stand as whole words: 8 is not in "128", nor "no" in "I know".
    """
    given = _flat(texts)

    def wanted(case: Case) -> tuple[list[list[Any]], bool]:
        """Lists of texts, of which one list must be found, and whether as whole words."""
        if stated := given or expected_list(case, "contains"):
            return [stated], False
        return [parts for answer in references(case) if (parts := as_list(answer))], True

    def grade(case: Case, output: Any) -> bool | Grade | None:
        (options, whole), lacking = wanted(case), []
        for parts in options:
            found = _found(parts, output, case_sensitive, whole)
            if len(found) == len(parts) or (found and any_of):
                return True
            lacking += [text for text in parts if text not in found]
        return Grade(False, reason=f"lacks {listed(lacking)}") if options else None

    return Grader(grade, "contains", ("contains", given, any_of, case_sensitive), quick=True, validate=wanted)


def forbids(*texts: str, case_sensitive: bool = False) -> Grader:
    """The output holds none of the texts given, and none of `expect.forbids`."""
    given = _flat(texts)

    def banned(case: Case) -> list[Any]:
        return given + banned_texts(case, "forbids")

    def grade(case: Case, output: Any) -> bool | Grade | None:
        if not (texts := banned(case)):
            return None
        found = _found(texts, output, case_sensitive)
        return Grade(False, reason=f"says {listed(found)}") if found else True

    return Grader(grade, "forbids", ("forbids", given, case_sensitive), quick=True, validate=banned)


def _flat(texts: Sequence[Any]) -> list[Any]:
    flat: list[Any] = []
    for item in texts:
        several = isinstance(item, Iterable) and not isinstance(item, str | bytes)
        flat += sorted(item, key=str) if isinstance(item, Set) else item if several else [item]
    if not all(as_text(text).strip() for text in flat):
        raise InputError("An empty text is found in every output. Remove it from the grader.")
    return flat


def _found(texts: list[Any], output: Any, case_sensitive: bool, whole: bool = False) -> list[Any]:
    haystack = fold(as_words(output), case_sensitive)
    needles = ((text, fold(as_text(text), case_sensitive)) for text in texts)
    return [
        text
        for text, needle in needles
        if needle in haystack and (not whole or re.search(whole_words(needle), haystack))
    ]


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
        if not (facts := expected_list(case, "facts")):
            return None
        text = unstyled(as_words(output))

        def stated(wording: Any) -> bool:
            phrase = unstyled(as_text(wording))
            return bool(phrase and re.search(whole_words(phrase), text))

        missing = [fact for fact in facts if not any(map(stated, as_list(fact)))]
        return Grade(
            score=(len(facts) - len(missing)) / len(facts),
            reason=f"lacks {listed(missing)}" if missing else None,
        )

    return Grader(
        grade,
        "key_facts",
        ("key_facts",),
        threshold,
        quick=True,
        validate=lambda case: expected_list(case, "facts"),
    )


def compiled(pattern: Any) -> re.Pattern[str]:
    if isinstance(pattern, list | str) and is_list(pattern):
        raise InputError(f"{quoted(pattern)} is a list, which as a pattern would match any of its letters")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}") from None


def regex(pattern: str | re.Pattern[str] | None = None) -> Grader:
    """The pattern, or `expect.regex`, is found somewhere in the output."""
    given = None if pattern is None else compiled(pattern)

    def pattern_for(case: Case) -> re.Pattern[str] | None:
        if given or (source := expected(case, "regex")) in (None, ""):
            return given
        try:
            return compiled(source if isinstance(source, list) else as_text(source))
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
    counters = {"words": _WORD.findall, "characters": str, "lines": str.splitlines}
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
