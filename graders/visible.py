"""The one reading of an output that all graders share: the text that its reader would see."""

import functools
import re
from typing import Any

from backslide.graders.reading import FENCE, answer_of, as_words, fold

#: Each choice starts with one literal character, which lets `re` skip ordinary text ten times as fast.
_HAS_MARKUP = re.compile(r"\*|`|~~|\]\(|\\[^\w\s]|&#?\w+;|</?[a-zA-Z]|<!--|_(?<![^\W_]_)|_(?![^\W_])")
#: CommonMark would read 2*3*4 as emphasis, and is slow on long rules, so these are hidden from it.
_NO_EMPHASIS = re.compile(r"(?<=[\d)])\*(?=[\d(])|(?<![*\d])\d+\*\*(?=\d)|[*_]{7,}")
_HIDE, _SHOW = str.maketrans("*_", "\uf8fd\uf8fe"), str.maketrans("\uf8fd\uf8fe", "*_")
#: CommonMark leaves stars beside Chinese punctuation, and in a reply that was cut off, though they mean emphasis.
_STRAY_STARS = re.compile(
    r"(?<=[^\s*])\*{2,3}(?!\*)|(?<!\*)\*{2,3}(?=[^\s*])|(?<=[^\0-\x7f])\*|\*(?=[^\0-\x7f])"
)
_INLINE_MATH = re.compile(r"\\\((.{1,500}?)\\\)")
_STYLE_TAG = re.compile(r"</?(?:a|b|i|u|s|em|strong|mark|span|code|small|(br|p|div|li|ul|ol))\b[^>]*>", re.I)


def visible(output: Any) -> str:
    """An output's answer, without the model's thinking and without Markdown. Of a structure, its values."""
    return rendered(as_words(answer_of(output)))


def spellings(output: Any, *, thinking: bool = False, case_sensitive: bool = False) -> list[str]:
    """An output folded for a search: as it is written, and as it is shown if that differs.

    A prohibition asks for the `thinking` too.
    """
    written = as_words(output if thinking else answer_of(output))
    return [fold(text, case_sensitive) for text in dict.fromkeys([written, rendered(written)])]


def rendered(text: str, *, code: bool = True) -> str:
    """Markdown as it is shown: no emphasis, link addresses, comments or struck-out text. List markers stay."""
    return _rendered(text, code) if _HAS_MARKUP.search(text) else text


@functools.lru_cache(maxsize=64)  # A sample's graders each ask for the same text.
def _rendered(text: str, code: bool) -> str:
    pieces = []
    for number, part in enumerate(FENCE.split(text)):
        if number % 2:
            pieces.append(part if code else "\n")
            continue
        shielded = _NO_EMPHASIS.sub(lambda marks: marks[0].translate(_HIDE), _INLINE_MATH.sub(r"\1", part))
        struck = 0
        for token in _markdown().parseInline(shielded)[0].children or ():
            struck += token.nesting if token.tag == "s" else 0
            if struck or (token.type == "html_inline" and token.content.startswith("<!--")):
                continue
            if token.type == "html_inline" and (tag := _STYLE_TAG.fullmatch(token.content)):
                pieces.append("\n" if tag[1] else "")
            elif token.type == "code_inline":
                pieces.append(token.content if code else " ")
            else:
                pieces.append(_STRAY_STARS.sub("", token.content))
    return "".join(pieces).translate(_SHOW)


@functools.cache
def _markdown() -> Any:
    from markdown_it import MarkdownIt

    rules = ["backticks", "emphasis", "entity", "escape", "html_inline", "image", "link", "strikethrough"]
    return MarkdownIt("zero", {"html": True}).enable(rules)
