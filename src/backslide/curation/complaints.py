"""Telling which logged requests are complaints: by a rating, or by the user's own words."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from backslide.cases.source import plain_name

_RATING = re.compile(
    r"(?:^|[._-])(?:feedback|rating|csat|satisfaction|thumbs|sentiment|stars|helpful|user.score)(?:[._-]|$)"
)
_LOW = {"bad", "negative", "down", "thumbs_down", "thumbsdown", "dislike", "unhelpful", "false", "no", "-1"}
_COMPLAINT = re.compile(
    r"\b(?:complain\w*|unacceptable|useless|terrible|ridiculous|frustrat\w+|disappoint\w+|"
    r"(?:that|this|you|answer)(?: is|['’]s| was| are|['’]re) (?:wrong|incorrect|not (?:right|true|helpful))|"
    r"not what i asked|(?:speak|talk) to (?:a|your) (?:human|person|manager))\b",
    re.IGNORECASE,
)
_FEWEST_IN_A_TEMPLATE = 5
_LONG, _SHORT = 40, 8  # characters beside a phrase


def rated_low(fields: Mapping[str, Any]) -> bool:
    """Whether an entry has one or two stars, or a thumb down. Where the name suggests no stars, 1 is good."""
    for name, value in fields.items():
        if name.endswith("complaint") and str(value).lower() in ("true", "yes", "1"):
            return True
        if _RATING.search(name) and not isinstance(value, dict | list):
            word = plain_name(str(value)).removesuffix(".0")
            stars = re.search("rating|csat|satisfaction|stars", name)
            if word in _LOW or word == "0" or (stars and word in ("1", "2")):
                return True
    return False


def complaining(texts: Sequence[str]) -> list[bool]:
    """For each of some different requests, whether it has a phrase of complaint outside a shared template.

    A phrase is the template's if five requests have it with the same 40 characters before or after it,
    or if four in five of all requests have it with the same eight.
    """
    phrases = [[_settings(match) for match in _COMPLAINT.finditer(text)] for text in texts]
    counts = Counter(setting for found in phrases for setting in set().union(*found))
    needed = {_LONG: _FEWEST_IN_A_TEMPLATE, _SHORT: max(_FEWEST_IN_A_TEMPLATE, 0.8 * len(texts))}
    return [
        any(all(counts[width, words] < needed[width] for width, words in settings) for settings in found)
        for found in phrases
    ]


def _settings(match: re.Match[str]) -> set[tuple[int, str]]:
    """The phrase with the text on one side of it, at each width. A long one must have its full width."""
    text, (start, end) = match.string, match.span()
    return {
        (width, words)
        for width in (_LONG, _SHORT)
        for words in (text[max(0, start - width) : end], text[start : end + width])
        if width == _SHORT or len(words) == end - start + width
    }
