"""A value's text, reduced to its words, for telling whether two things say the same."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

# Chinese, Japanese and Thai have no spaces, so each character counts as a word.
# Operators, currency signs and the ends of "C++" and "C#" count too.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_SYMBOL = r"(?<=[\d ])[-+*/](?= ?\d)|[$£¥\u20a0-\u20c0]|(?<=\b[a-z])(?:\+\+|#)"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0dff])+|{_SYMBOL}")


def wording(value: Any) -> str:
    """Lower-case words with single spaces between them."""
    text = value if isinstance(value, str) else "\n".join(texts_in(value))
    folded = unicodedata.normalize("NFKC", text).casefold().replace("'", "").replace("’", "")
    return " ".join(_WORD.findall(folded))


def texts_in(value: Any) -> Iterator[str]:
    """Each value in a structure, as text. The role of a message is not part of what it says."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key != "role" or "content" not in value:
                yield from texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)
    elif value is not None:
        yield str(value)


def without_template(texts: Sequence[str]) -> Sequence[str]:
    """Strip the words that all the texts start and end with. With only a few texts, nothing is stripped."""
    if len(set(texts)) < 5:
        return texts
    start = os.path.commonprefix(list(texts)).rfind(" ") + 1  # noqa: RUF071
    end = os.path.commonprefix([text[start:][::-1] for text in texts]).rfind(" ") + 1  # noqa: RUF071
    return [text[start : len(text) - end] for text in texts]
