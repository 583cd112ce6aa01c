"""Classification and multiple choice."""

import re
from collections.abc import Iterable
from typing import Any

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.reading import as_list, as_text, fold, listed, quoted, ungradable
from backslide.graders.text import whole_words

_WRAPPING = " *`\"'.!?:()[]{}"
_ANNOUNCED = re.compile(r"\b(?:answer|label|category|intent|choice|class)\b[* ]*(?:is\b:?|:)|\\boxed", re.I)
_LEADING = re.compile(r"(?:yes|no|true|false)(?=,)|.+?(?=[.!:)\]}](?:\W|$)| [-–—(]| because |\n|$)", re.I)


def choice(options: Iterable[Any] | None = None) -> Grader:
    """The label that the output picks is the reference answer (or one of a list of them).

    The pick is the whole output, what follows its last "Answer:", or what it opens with. Given `options`,
    it may also be the only one that the output mentions, and an output that picks none is a format failure.
    """
    if isinstance(options, str):
        raise InputError('choice() takes a list of options, such as ["billing", "refund"].')
    known = {_label(as_text(option)): as_text(option) for option in options or ()}

    def references(case: Case) -> list[str]:
        wanted = [as_text(item) for item in as_list(case.expect.get("output"))]
        if known and (strange := [item for item in wanted if _label(item) not in known]):
            problem = f"the reference answer {listed(strange)} is not among the options of choice()"
            raise ungradable(case, problem, "Add it to them, or mend the case.")
        return wanted

    def grade(case: Case, output: Any) -> Grade | None:
        if not (wanted := references(case)):
            return None
        text, right = as_text(output), {_label(item) for item in wanted}
        stated = _stated(text)
        picked = [label for label in stated if label in (known or right)][:1] or _mentioned(text, known)
        signals: Any = {"format_failure": len(picked) != 1} if known else None
        if len(picked) == 1 and picked[0] in right:
            return Grade(True, signals=signals)
        got = " and ".join(quoted(known[label]) for label in picked) or quoted(text)
        return Grade(False, reason=f"expected {listed(wanted)}, got {got}", signals=signals)

    return Grader(grade, "choice", ("choice", sorted(known)), quick=True, validate=references)


def _label(text: str) -> str:
    spelled = fold(text.replace("_", " "))
    return spelled.strip(_WRAPPING) or spelled


def _stated(text: str) -> list[str]:
    """What the output puts forward as its answer, the surest reading first."""
    answer = _ANNOUNCED.split(text)[-1].lstrip(_WRAPPING + "\r\n\t")
    leading = _LEADING.match(answer.replace("*", ""))
    return [_label(text), _label(answer), *([_label(leading[0])] if leading else [])]


def _mentioned(text: str, known: dict[str, str]) -> list[str]:
    """The options named and not denied. A single letter counts as a capital that does not open a phrase."""
    if not known:
        return []
    patterns = [
        rf"(?-i:{whole_words(label.upper())})" + (r"(?!'| (?!is\b|or\b|and\b)[a-z])" if label in "ai" else "")
        if len(label) == 1
        else whole_words(label)
        for label in sorted(known, key=len, reverse=True)
    ]
    pattern = rf"((?:\bnot|n't|\bnon)[- ](?:an? |the )?)?({'|'.join(patterns)})"
    found = re.finditer(pattern, fold(text.replace("_", " "), case_sensitive=True), re.IGNORECASE)
    return list(dict.fromkeys(label for m in found if not m[1] and (label := m[2].casefold()) in known))
