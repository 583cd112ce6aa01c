"""Finding a case's own text in a prompt, so that a probe can leave it alone."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

_WORD = re.compile(r"\w+")
_RUN = 4  # words in a row that mark a line as the case's, even if the application cut or recased the text


class CaseText:
    """The strings and numbers among a case's inputs, however deeply they are nested."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self._strings = {text.strip() for text in _strings(inputs)} - {""}
        each = [_words(text) for text in self._strings]
        self._words = {word for words in each for word in words}
        self._runs = {run for words in each for run in _runs(words)}

    def lines_in(self, text: str) -> set[int]:
        """The numbers, from 0, of the lines that hold any of the case's text."""
        lines = text.split("\n")
        found = {at for at, line in enumerate(lines) if not self._runs.isdisjoint(_runs(_words(line)))}
        ends = list(accumulate(len(line) + 1 for line in lines))
        for start, end in self._spans(text):
            found.update(range(bisect_right(ends, start), bisect_right(ends, end - 1) + 1))
        return found

    def opens(self, text: str) -> bool:
        """Whether `text` begins with the case's text."""
        text = text.lstrip()
        first = tuple(_words(text.partition("\n")[0])[:_RUN])
        return first in self._runs or any(start == 0 for start, _ in self._spans(text))

    def fills(self, text: str) -> bool:
        """Whether `text` has no word besides the case's."""
        return self._words.issuperset(_words(text))

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each string stands. A short one such as "en" is not found inside a longer word."""
        for string in self._strings:
            start = text.find(string)
            while start >= 0:
                end = start + len(string)
                around = text[max(start - 1, 0) : start] + text[end : end + 1]
                if not (string.isascii() and string.isalnum() and re.search("[A-Za-z0-9]", around)):
                    yield start, end
                start = text.find(string, end)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif value is not None:
        yield str(value)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _runs(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_RUN)), strict=False)
