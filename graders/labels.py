"""Classification and multiple choice."""

import re
from collections.abc import Iterable
from typing import Any

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grade, Grader
from backslide.graders.expectations import references, ungradable
from backslide.graders.reading import as_list, as_text, fold, listed, quoted, without_thinking
from backslide.graders.text import whole_words

_WRAPPING = " *`\"'.!?:()[]{}"
_ANNOUNCED = re.compile(r"\b(?:answer|label|category|intent|choice|class)\b[* ]*(?:is\b:?|:)|\\boxed", re.I)
_LEADING = re.compile(r"(?:yes|no|true|false)(?=,)|.+?(?=[.!:)\]}](?:\W|$)| [-–—(]| because |\n|$)", re.I)
_DENIED = r"(?:\bnot|n't|\bnon|nothing to do with)[- ](?:about )?(?:an? |the )?"
_CLOSING = r"""[ *`"')\]]{0,6}"""
#: What follows a label that is named only to be ruled out. After a letter, "no" may be the option's text.
_RULED_OUT = (
    rf"(?:{_CLOSING}[.:]? ?is(?: wrong| incorrect|(?: not|n't) (?:right|correct|it|the answer))\b"
    rf"|(?<=\w\w){_CLOSING}[:?=–—-][ *]{{0,3}}(?:no|false|wrong|incorrect)\b(?! \w))"
)
_TAKEN_BACK = re.compile(rf"{_RULED_OUT}|{_CLOSING},? ?(?:or\b|and/or|/|(?:and|&) [(\[*])", re.I)


def choice(options: Iterable[Any] | None = None) -> Grader:
    """The label that the output picks is the reference answer (or one of its `$one_of`).

    The pick is the whole output, what follows its last "Answer:", or what it opens with. Given `options`,
    it may also be the only one that the output mentions, and an output that picks none is a format failure.
    """
    if isinstance(options, str):
        raise InputError('choice() takes a list of options, such as ["billing", "refund"].')
    known = {_label(as_text(option)): as_text(option) for option in options or ()}

    def right_labels(case: Case) -> list[str]:
        answers = [as_list(answer) for answer in references(case)]
        if several := [answer for answer in answers if len(answer) > 1]:
            problem = f"choice() picks one label, but the reference answer is the list {quoted(several[0])}"
            raise ungradable(case, problem, 'If any of them is right, write {"$one_of": [...]}.')
        wanted = [as_text(item) for answer in answers for item in answer]
        if known and (strange := [item for item in wanted if _label(item) not in known]):
            problem = f"the reference answer {listed(strange)} is not among the options of choice()"
            raise ungradable(case, problem, "Add it to them, or mend the case.")
        return wanted

    def grade(case: Case, output: Any) -> Grade | None:
        if not (wanted := right_labels(case)):
            return None
        text, right = without_thinking(as_text(output)), {_label(item) for item in wanted}
        stated = _stated(text, known)
        picked = [label for label in stated if label in (known or right)][:1] or _mentioned(text, known)
        signals: Any = {"format_failure": len(picked) != 1} if known else None
        if len(picked) == 1 and picked[0] in right:
            return Grade(True, signals=signals)
        got = " and ".join(quoted(known[label]) for label in picked) or quoted(text)
        return Grade(False, reason=f"expected {listed(wanted)}, got {got}", signals=signals)

    return Grader(grade, "choice", ("choice", sorted(known)), quick=True, validate=right_labels)


def _label(text: str) -> str:
    spelled = fold(text.replace("_", " "))
    return spelled.strip(_WRAPPING) or spelled


def _stated(text: str, known: dict[str, str]) -> list[str]:
    """What the output puts forward as its answer, the surest reading first.

    Its opening label does not count if it is taken back, or if the next line or sentence opens with a rival.
    """
    answer = _ANNOUNCED.split(text)[-1].lstrip(_WRAPPING + "\r\n\t")
    first, *following = (_opening(part) for part in [answer, *_next_parts(answer)])
    contested = any(label in known and label != first for label in following)
    return [_label(text), _label(answer), *([first] if first and not contested else [])]


def _next_parts(answer: str) -> list[str]:
    return [part for edge in (r"\n", r"[.;,] ") for part in re.split(edge, answer, maxsplit=1)[1:]]


def _opening(text: str) -> str | None:
    text = text.replace("*", "").lstrip(_WRAPPING + "-\r\n\t")
    leading = _LEADING.match(text)
    return _label(leading[0]) if leading and not _TAKEN_BACK.match(text, leading.end()) else None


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
    pattern = rf"({_DENIED})?({'|'.join(patterns)})({_RULED_OUT})?"
    lines = (fold(line, case_sensitive=True) for line in text.replace("_", " ").splitlines())
    found = re.finditer(pattern, "\n".join(lines), re.IGNORECASE)
    return list(
        dict.fromkeys(label for m in found if not (m[1] or m[3]) and (label := m[2].casefold()) in known)
    )
