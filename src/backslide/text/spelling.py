"""Finding the name that a user meant to type."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_ORDINARY = frozenset(("asset", "assets", "assent", "expert", "evaluator"))
_OTHER_WORDS = {"assertion": "assert", "assertions": "assert"}
_LONGEST = 40
_MOST_COMPARED = 5000


def closest(name: str, known: Iterable[str], most: int = 3, likeness: float = 0.6) -> list[str]:
    """The known names to suggest for one that was not found, best first."""
    return get_close_matches(name, list(islice(known, _MOST_COMPARED)), most, likeness)


def meant(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one equals but for case, punctuation and one slip after its first letter.

    Stricter than `closest`, because a match is grounds for refusing a column that may be plain metadata.
    """
    typed = _letters(name)
    if typed in _ORDINARY or len(typed) > _LONGEST:
        return None
    typed = _OTHER_WORDS.get(typed, typed)
    slips = _less_one(typed)
    return next((word for word in known if slips & _less_one(_letters(word))), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _less_one(word: str) -> set[str]:
    """Two words share one of these if a letter was added, dropped, changed or swapped with the next."""
    return {word[:n] + word[n + 1 :] for n in range(1, len(word) + 1)}
