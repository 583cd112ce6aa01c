"""Which of a suite's cases repeat each other, and which appear in prompts or training data."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import orjson
import polars as pl

from backslide.curation.leaks import LEAST_WORDS, LeakIndex
from backslide.curation.similar import similar_groups
from backslide.curation.words import texts_in, without_template, wording
from backslide.text.json import fingerprint

_ANSWER_WITHIN = 5  # words between an example's question and its answer
_OWN = "\0"


class Overlap:
    """A case is known by its question: the input that varies most, or the last message of a conversation.

    All methods give positions in the frame.
    """

    def __init__(self, frame: pl.DataFrame) -> None:
        self._expect = frame["expect"].to_list()
        inputs = [orjson.loads(text) for text in frame["inputs"]]
        variety: dict[str, set[int]] = {}
        for values in inputs:
            for name, value in values.items():
                if isinstance(value, str | list | dict):
                    variety.setdefault(name, set()).add(hash(str(value)))
        self.questions: list[str] = []
        self._contexts: list[Any] = []
        for values in inputs:
            name = max(values, key=lambda n: (len(variety.get(n, ())), len(str(values[n]))), default=None)
            question = values.pop(name, "")
            if (
                isinstance(question, list)
                and question
                and isinstance(question[-1], dict)
                and "role" in question[-1]
            ):
                *values[name], question = question
            self.questions.append(wording(question))
            self._contexts.append(fingerprint(values) if values else None)

    def duplicates(self) -> list[list[int]]:
        """Group similar cases. Those with different answers count only if their questions are identical."""

        def agree(first: int, second: int) -> bool:
            same = self.questions[first] == self.questions[second]
            if not self.questions[first] or self._contexts[first] != self._contexts[second]:
                return False
            return same or self._expect[first] == self._expect[second]

        return similar_groups(self.questions, agree, self._contexts)

    def in_texts(self, texts: Iterable[str]) -> set[int]:
        found: set[int] = set()
        for text in texts:
            found |= self._index.within(wording(text))
        return found

    def in_prompts(self, prompts: Iterable[tuple[int | None, Any, list[str]]]) -> set[int]:
        """Each prompt comes with the position and inputs of the case that it was sent for, and its texts.

        That case's own words are no leak, unless they also stand there as an example, with the answer.
        """
        found: set[int] = set()
        searched: set[int] = set()
        words_of: dict[str, str] = {}
        for row, inputs, texts in prompts:
            own = sorted(filter(None, map(wording, texts_in(inputs))), key=len, reverse=True)
            if len(words_of) > 1000:
                words_of.clear()
            passages = [words_of.get(text) or words_of.setdefault(text, wording(text)) for text in texts]
            if row is not None and self._is_own_example(row, f" {' '.join(passages)} "):
                found.add(row)
            for passage in _without(passages, own):
                if hash(passage) not in searched:
                    searched.add(hash(passage))
                    found |= self._index.within(passage, short=False)
            if len(passages) > 2:  # Examples given as turns are whole messages, however short.
                found.update(n for passage in set(passages) - {*own} for n in self._index.whole(passage))
        return found

    def _is_own_example(self, row: int, prompt: str) -> bool:
        question = self.questions[row]
        pieces = prompt.split(f" {question} ") if question else []
        answer = wording(orjson.loads(self._expect[row]).get("output")) if len(pieces) > 2 else ""
        length = len(answer.split()) + _ANSWER_WITHIN
        return bool(answer) and any(
            f" {answer} " in f" {' '.join(it.split()[:length])} " for it in pieces[1:-1]
        )

    @cached_property
    def _index(self) -> LeakIndex:
        """Index the questions without their shared template, which would make any text in it look like a case."""
        return LeakIndex(list(map(_long_enough, without_template(self.questions), self.questions)))


def _long_enough(bare: str, whole: str) -> str:
    """Pad a question that is too short to search for with the nearest words of its template."""
    short = LEAST_WORDS - len(bare.split())
    if short <= 0 or not bare:
        return bare
    before, _, after = f" {whole} ".rpartition(f" {bare} ")
    return " ".join([*before.split()[-short:], bare, *after.split()[:short]])


def _without(passages: list[str], own: list[str]) -> Iterator[str]:
    for passage in passages:
        padded = f" {passage} "
        for text in own:
            # A word or two, such as a language's name, would cut the examples to pieces.
            if text.count(" ") >= 2 or text == passage:
                padded = padded.replace(f" {text} ", f" {_OWN} ")
        yield from filter(None, map(str.strip, padded.split(_OWN)))
