"""Telling a model's thinking from its answer, where both come in one text."""

import re

_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think")
#: Each mark that opens a think block, and the one that closes it.
_MARKS = {
    **{f"<{tag}>": f"</{tag}>" for tag in _TAGS},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_CLOSING = {opening: re.compile(re.escape(closing), re.IGNORECASE) for opening, closing in _MARKS.items()}
# A mark just after a quote or a backtick is only being mentioned.
_MARK = re.compile(
    r"(?<![`'\"])(?:" + "|".join(map(re.escape, [*_MARKS, *_MARKS.values()])) + ")", re.IGNORECASE | re.ASCII
)


def without_thinking(text: str) -> str:
    """Drop a text's think blocks. One that never closes takes the rest of the text with it.

    Some chat templates write the opening mark themselves, so a closing mark with none before it ends a block
    that began with the text.
    """
    if "<" not in text and "[" not in text and "◁" not in text:  # Much quicker than the search.
        return text
    kept: list[str] = []
    start = 0
    while mark := _MARK.search(text, start):
        if closing := _CLOSING.get(mark[0].lower()):
            kept.append(text[start : mark.start()])
            closed = closing.search(text, mark.end())
            start = closed.end() if closed else len(text)
        else:
            kept, start = [], mark.end()
    return "".join([*kept, text[start:]]).strip() if start else text
