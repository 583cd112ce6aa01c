"""Near-duplicate texts, by MinHash on character trigrams (Broder, 1997), in time linear in their number."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from backslide.curation.words import without_template

#: The share of trigrams (Jaccard) that two near-duplicates have in common.
SIMILAR = 0.75
# A pair at that similarity shares a band with probability 1 - (1 - 0.75**4)**16, over 0.99.
_BANDS, _ROWS = 16, 4
_NEIGHBOURS = 2
_CHUNK_CHARACTERS = 50_000
_FIGURES = re.compile(r"\d+|[-+*/]")


def alike(first: str, second: str) -> bool:
    """Whether two results of `wording` are near-duplicates. Texts with different numbers never are."""
    if first == second:
        return True
    one, other = _trigrams(first), _trigrams(second)
    shared = len(one & other)
    close = shared >= SIMILAR * (len(one) + len(other) - shared)
    return close and _FIGURES.findall(first) == _FIGURES.findall(second)


def similar_groups(
    texts: Sequence[str], agree: Callable[[int, int], bool], contexts: Sequence[Hashable]
) -> list[list[int]]:
    """The positions of texts that are alike, `agree` and have one context, in groups.

    A template that all the texts share is ignored.
    """
    texts = without_template(texts)
    leader = list(range(len(texts)))

    def find(position: int) -> int:
        while leader[position] != position:
            leader[position] = position = leader[leader[position]]
        return position

    for first, second in _candidates(texts, contexts):
        if find(first) != find(second) and agree(first, second) and alike(texts[first], texts[second]):
            leader[find(second)] = find(first)
    groups: dict[int, list[int]] = {}
    for position in range(len(texts)):
        groups.setdefault(find(position), []).append(position)
    return [group for group in groups.values() if len(group) > 1]


def _trigrams(text: str) -> set[str]:
    padded = f" {text} "
    return {padded[n : n + 3] for n in range(len(padded) - 2)}


def _candidates(texts: Sequence[str], contexts: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """List the pairs worth comparing: only near neighbours in each band, so a crowded bucket stays cheap."""
    if len(texts) < 2:
        return
    signatures = np.concatenate([_signatures(chunk) for chunk in _chunks(texts)])
    keys = signatures.reshape(len(texts), _BANDS, _ROWS).astype(np.uint64) @ _odd_numbers(_ROWS, np.uint64)
    # Texts that could never match are kept out of one another's buckets.
    kinds: dict[Hashable, int] = {}
    marks = zip(contexts, (tuple(_FIGURES.findall(text)) for text in texts), strict=True)
    keys += np.array([kinds.setdefault(mark, len(kinds)) for mark in marks], np.uint64)[:, None]
    small = (signatures >> 4).astype(np.uint8)
    pairs = []
    for band in range(_BANDS):
        order = np.lexsort((keys[:, band - 1], keys[:, band]))
        ordered = keys[order, band]
        for step in range(1, _NEIGHBOURS + 1):
            at = np.flatnonzero(ordered[step:] == ordered[:-step])
            first, second = order[at], order[at + step]
            close = (small[first] == small[second]).mean(axis=1) >= SIMILAR - 0.12
            pairs.append(np.minimum(first, second)[close] * len(texts) + np.maximum(first, second)[close])
    for pair in np.unique(np.concatenate(pairs)).tolist():
        yield divmod(pair, len(texts))


def _chunks(texts: Sequence[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    size = 0
    for text in texts:
        chunk.append(f" {text or '?'} ")
        size += len(text)
        if size > _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _signatures(padded: list[str]) -> np.ndarray:
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32)
    lengths = np.fromiter(map(len, padded), np.int64)
    ends = np.cumsum(lengths)
    a, b, c = _odd_numbers(3, np.uint32)
    grams = np.delete(codes * a + np.roll(codes, -1) * b + np.roll(codes, -2) * c, np.r_[ends - 2, ends - 1])
    grams ^= grams >> 15
    starts = np.cumsum(lengths - 2) - (lengths - 2)
    minima = [np.minimum.reduceat(grams * odd, starts) for odd in _odd_numbers(_BANDS * _ROWS, np.uint32)]
    return np.stack(minima, axis=1)


def _odd_numbers(count: int, dtype: type) -> np.ndarray:
    return np.random.default_rng(count).integers(np.iinfo(dtype).max, size=count, dtype=dtype) | 1
