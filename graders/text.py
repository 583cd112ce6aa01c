"""Graders that read the output as text."""

import re
from collections.abc import Callable, Iterable, Sequence, Set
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
from backslide.graders.reading import (
    answer_of,
    as_list,
    as_text,
    fold,
    listed,
    one_spelling,
    quoted,
)
from backslide.graders.visible import rendered, spellings, visible
from backslide.graders.words import count_characters, count_words, holds, marked_like, without_optional_marks


def exact_match(*, case_sensitive: bool = False) -> Grader:
    """The output equals the reference answer, apart from case, spacing and emphasis.

    Structures are compared by value, whatever their key order. A list means the whole list, and
    `{"$one_of": [...]}` any one of several answers.
    """

    def spelling(text: str) -> list[tuple[int, str]]:
        """Line breaks and indentation count."""
        lines = text.strip("\ufeff").strip().splitlines()
        return [(len(line.rstrip()) - len(line.strip()), fold(line, case_sensitive)) for line in lines]

    def same(reference: str, text: str) -> bool:
        if not case_sensitive and reference.casefold() == text.casefold():
            return True
        text = marked_like(reference, text)
        return spelling(reference) in map(spelling, dict.fromkeys([text, rendered(text)]))

    def grade(case: Case, output: Any) -> bool | Grade | None:
        if (reference := expected(case, "output")) is None:
            return None
        if type(output) is type(reference) in (str, bytes) and output == reference:
            return True
        output = answer_of(output)
        if type(output) is str and type(reference) is str and not reference.lstrip().startswith(("{", "[")):
            return same(reference, output) or Grade(
                False, reason=f"expected {quoted(reference)}, got {quoted(output)}"
            )
        problems = [
            difference(*in_one_type(answer, output), exact=True, same=same)
            for answer in alternatives(reference)
        ]
        return Grade(False, reason="; ".join(filter(None, problems[:5]))) if all(problems) else True

    identity = ("exact_match", case_sensitive)
    return Grader(
        grade,
        "exact_match",
        identity,
        quick=True,
        version=2,
        validate=lambda case: expected(case, "output"),
        needs=("output",),
    )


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
            found = (_stated_in if whole else found_in)(output, parts, case_sensitive)
            if len(found) == len(parts) or (found and any_of):
                return True
            lacking += [text for text in parts if text not in found]
        return Grade(False, reason=f"lacks {listed(lacking)}") if options else None

    return Grader(
        grade,
        "contains",
        ("contains", given, any_of, case_sensitive),
        quick=True,
        version=2,
        validate=wanted,
        needs=() if given else ("output", "contains"),
    )


def forbids(*texts: str, case_sensitive: bool = False) -> Grader:
    """The output holds none of the texts given, and none of `expect.forbids`. Nor does its thinking."""
    given = _flat(texts)

    def banned(case: Case) -> list[Any]:
        return given + banned_texts(case, "forbids")

    def grade(case: Case, output: Any) -> bool | Grade | None:
        if not (texts := banned(case)):
            return None
        found = found_in(output, texts, case_sensitive, prohibited=True)
        return Grade(False, reason=f"says {listed(found)}") if found else True

    return Grader(
        grade, "forbids", ("forbids", given, case_sensitive), quick=True, version=2, validate=banned
    )


def _flat(texts: Sequence[Any]) -> list[Any]:
    flat: list[Any] = []
    for item in texts:
        several = isinstance(item, Iterable) and not isinstance(item, str | bytes)
        flat += sorted(item, key=str) if isinstance(item, Set) else item if several else [item]
    if not all(as_text(text).strip() for text in flat):
        raise InputError("An empty text is found in every output. Remove it from the grader.")
    return flat


def found_in(
    output: Any, texts: list[Any], case_sensitive: bool = False, *, prohibited: bool = False
) -> list[Any]:
    """The texts that the output holds, as it is written or as it is shown.

    A `prohibited` text is also found in the thinking, and with other vowel marks.
    """
    haystacks = spellings(output, thinking=prohibited, case_sensitive=case_sensitive)
    needles = ((text, fold(as_text(text), case_sensitive)) for text in texts)
    if prohibited:
        needles = ((text, without_optional_marks(needle)) for text, needle in needles)
    return [text for text, needle in needles if any(holds(haystack, needle) for haystack in haystacks)]


def _stated_in(output: Any, texts: list[Any], case_sensitive: bool = False) -> list[Any]:
    """The texts that the output shows as whole words. A link's address, or a text with markup, may be as written."""
    forms = spellings(output, case_sensitive=case_sensitive)
    written, shown = forms[0], forms[-1]

    def stated(text: str) -> bool:
        needle = fold(text, case_sensitive)
        literal = "/" in text or rendered(text) != text
        return holds(shown, needle, whole=True) or (literal and holds(written, needle, whole=True))

    return [text for text in texts if stated(as_text(text)) or (_is_styled(text) and stated(rendered(text)))]


def _is_styled(text: Any) -> bool:
    return isinstance(text, str) and "*" in text


def key_facts(*, threshold: float = 1.0) -> Grader:
    """The share of `expect.facts` that the output states, as whole words. A fact may list its wordings."""

    def grade(case: Case, output: Any) -> Grade | None:
        if not (facts := expected_list(case, "facts")):
            return None
        stated = _stated_in(output, [wording for fact in facts for wording in as_list(fact)])
        missing = [fact for fact in facts if not any(wording in stated for wording in as_list(fact))]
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
        version=2,
        validate=lambda case: expected_list(case, "facts"),
        needs=("facts",),
    )


def compiled(pattern: Any) -> re.Pattern[str]:
    if isinstance(pattern, list | str) and is_list(pattern):
        raise InputError(f"{quoted(pattern)} is a list, which as a pattern would match any of its letters")
    try:
        return re.compile(pattern)
    except re.error as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}") from None


def matches(pattern: re.Pattern[str], output: Any, *, thinking: bool = False) -> bool:
    """Whether the pattern is found in the output as it is written, or as it is shown."""
    text = as_text(output if thinking else answer_of(output))
    return bool(
        pattern.search(text) or pattern.search(rendered(text)) or pattern.search(one_spelling(rendered(text)))
    )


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
        return matches(wanted, output) or Grade(False, reason=f"no match for {wanted.pattern}")

    return Grader(
        grade,
        "regex",
        ("regex", given),
        quick=True,
        version=2,
        validate=pattern_for,
        needs=() if given else ("regex",),
    )


def length(
    *, at_least: int = 0, at_most: int | None = None, unit: Literal["words", "characters", "lines"] = "words"
) -> Grader:
    """The visible text's length is in the range."""
    counters: dict[str, Callable[[str], int]] = {
        "words": lambda text: count_words(one_spelling(text.replace("—", " "))),
        "characters": count_characters,
        "lines": lambda text: len(text.splitlines()),
    }
    if (
        unit not in counters
        or (at_most is None and not at_least)
        or (at_most is not None and at_least > at_most)
    ):
        raise InputError(
            f"length() needs at_least or at_most, in that order, and a unit of {listed(counters)}."
        )

    def grade(case: Case, output: Any) -> bool | Grade:
        count = counters[unit](visible(output).strip())
        if count < at_least:
            return Grade(False, reason=f"{count} {unit}, fewer than {at_least}")
        if at_most is not None and count > at_most:
            return Grade(False, reason=f"{count} {unit}, more than {at_most}")
        return True

    return Grader(grade, "length", ("length", at_least, at_most, unit), quick=True, version=2)
