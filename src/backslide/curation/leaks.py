"""Find the cases whose text appears in prompts or training data, word for word or lightly edited."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain

import numpy as np

#: A shorter text turns up by chance, so it counts only where it is a whole message.
LEAST_WORDS = 5
#: One word in this many may be changed, dropped or added.
_WORDS_AN_EDIT = 8
_ANCHORS = 3
_CASES_AN_ANCHOR = 20
_MOST_WORDS = 200


class LeakIndex:
    """Finds texts within passages. It indexes their rarest word trigrams, so a search is linear in the passage."""

    def __init__(self, texts: Sequence[str]) -> None:
        """`texts` and passages are `wording`s."""
        self._positions: dict[str, list[int]] = {}
        for position, text in enumerate(texts):
            if text:
                self._positions.setdefault(text, []).append(position)
        long = [text for text in self._positions if text.count(" ") >= LEAST_WORDS - 1]
        grams = np.fromiter(chain.from_iterable(_trigrams(text.split()) for text in long), np.int64)
        _, kinds, totals = np.unique(grams, return_inverse=True, return_counts=True)
        counts, end = totals[kinds].tolist(), 0
        self._anchors: dict[int, list[tuple[str, int]]] = {}
        for text in long:
            first, end = end, end + text.count(" ") - 1
            # Trigrams that do not overlap, so that one changed word spoils only one.
            rarest = sorted((counts[n], n) for n in {*range(first, end, 3), end - 1})[:_ANCHORS]
            for rank, (count, n) in enumerate(rarest):
                if rank == 0 or count <= _CASES_AN_ANCHOR:
                    self._anchors.setdefault(grams.item(n), []).append((text, n - first))

    def whole(self, passage: str) -> list[int]:
        return self._positions.get(passage, [])

    def within(self, passage: str, short: bool = True) -> set[int]:
        """With `short`, a short text is found if it is the whole passage.

        Where a case stands word for word, another is not also found there for being like it.
        """
        words = passage.split()
        exact: dict[str, list[range]] = {}
        near, vocabulary = [], set(words)
        for at, gram in enumerate(_trigrams(words)):
            for text, start in self._anchors.get(gram, ()):
                wanted, begin = text.split(), at - start
                if begin >= 0 and words[begin : begin + len(wanted)] == wanted:
                    exact.setdefault(text, []).append(range(begin, begin + len(wanted)))
                elif len(set(wanted) - vocabulary) <= len(wanted) // _WORDS_AN_EDIT + 1:
                    near.append((text, wanted, start, at))
        taken = {n for spans in exact.values() for span in spans for n in span}
        found = {passage, *exact} if short else set(exact)
        for text, wanted, start, at in near:
            if text not in found and at not in taken and _nearly_at(wanted, start, words, at):
                found.add(text)
        return {position for text in found for position in self.whole(text)}


def _trigrams(words: list[str]) -> Iterator[int]:
    return map(hash, zip(words, words[1:], words[2:], strict=False))


def _nearly_at(wanted: list[str], start: int, words: list[str], at: int) -> bool:
    """Whether `wanted` nearly appears with its word `start` at `at`. Of a long text, only that part is compared."""
    skipped = max(0, min(start - _MOST_WORDS // 2, len(wanted) - _MOST_WORDS))
    wanted, begin = wanted[skipped : skipped + _MOST_WORDS], at - start + skipped
    edits = len(wanted) // _WORDS_AN_EDIT
    window = words[max(0, begin - edits) : begin + len(wanted) + edits]
    missing = set(wanted).difference(window)
    if len(missing) > edits + 1 or any(word.isdigit() for word in missing):
        return False
    # One word may also be misspelt.
    strange = set(window).difference(wanted)
    typo = next(
        ((right, word) for right in sorted(missing) for word in sorted(strange) if _misspelt(right, word)),
        None,
    )
    if typo:
        window = [typo[0] if word == typo[1] else word for word in window]
    elif len(missing) > edits:
        return False
    blocks = SequenceMatcher(None, wanted, window, autojunk=False).get_matching_blocks()
    return len(wanted) - sum(block.size for block in blocks) <= edits


def _misspelt(right: str, word: str) -> bool:
    """Whether two words differ by one letter dropped, added, changed or moved. Short words never do."""
    if len(right) < 3 or abs(len(right) - len(word)) > 1:
        return False
    shorter = [
        {text, *(text[:n] + text[n + 1 :] for n in range(len(text)))} for text in (right[:30], word[:30])
    ]
    return not shorter[0].isdisjoint(shorter[1])
