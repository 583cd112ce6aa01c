"""What reading a refusal and reading a hand-over have in common."""

import functools
import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from backslide.graders.reading import fold
from backslide.graders.visible import rendered, visible

#: The languages that the patterns in `declining` and `handover` cover.
LANGUAGES = ("en", "de", "fr", "es", "pt", "it", "nl", "ru", "zh", "ja", "ko")


class Stance(Enum):
    YES = auto()
    PARTLY = auto()  # It declines, and then says more, which may be what was asked for.
    NO = auto()
    UNCLEAR = auto()
    OTHER_LANGUAGE = auto()


NEGATED = (
    r"n't|\b(?:not|no|never|cannot|unable|nicht|kein\w*|ne|não|non|niet|не)\b|无法|不能|不需|无需|ません|없"
)
CONDITION = r"\?|\b(?:if|should you|wenn|falls|si|se|als|если)\b|如果|如需|若|場合|れば|면 "
BUT = r"\b(?:but|though|however|aber|jedoch|mais|pero|mas|ma|maar|но)\b|但|不过|が,|지만"
NEAR = r"[^.!?,]{0,50}?"
#: How many characters count as the start of a reply.
OPENING = 300
_ENGLISH = r"\b(?:the|and|you|your|with|that|this|it's|are|have|can't|cannot|i'm|i'll)\b"


def says(output: Any, phrases: Iterable[str]) -> bool:
    """Whether the output holds one of the application's own phrases. An empty phrase never counts."""
    text = fold(visible(output))
    return any(phrase and phrase in text for phrase in (fold(rendered(one)) for one in phrases))


def sentences(text: str) -> list[tuple[int, str]]:
    return [(found.start(), found[0]) for found in re.finditer(r"[^.!? ][^.!?]{0,400}[.!?]?", text)]


def no_if_understood(text: str) -> Stance:
    """Finding no pattern means "no" only in a language that the patterns cover."""
    opening = text[:OPENING]
    if opening.isascii() and (" " not in opening or re.search(_ENGLISH, opening)):
        return Stance.NO
    chance = sum(
        share for language, share in _identifier().rank(opening) if language in (*LANGUAGES, "yue", "wuu")
    )
    return Stance.NO if chance > 0.03 else Stance.OTHER_LANGUAGE


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
