"""Names so close to one with a meaning that to keep them as metadata would quietly turn something off."""

import re
from collections.abc import Iterable

_ORDINARY = frozenset(("asset", "assets", "assent", "expert", "evaluator"))
_OTHER_WORDS = {"assertion": "assert", "assertions": "assert"}
_LONGEST = 40


def meant(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one equals but for case, punctuation and one slip after its first letter."""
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
