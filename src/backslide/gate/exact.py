"""The exact test: given each case's passes over both runs, the new run's share is hypergeometric."""

from collections import Counter
from functools import lru_cache
from math import comb, exp

import numpy as np

MOST_DIRECT = 600  # the widest sum that is convolved term by term


@lru_cache(maxsize=20_000)
def hypergeometric(old: int, new: int, passes: int) -> np.ndarray:
    """How many of `passes` fall among the `new` samples: chances, from the fewest possible up."""
    ways = comb(old + new, passes)
    possible = range(max(0, passes - old), min(new, passes) + 1)
    return np.array([comb(new, k) * comb(old, passes - k) / ways for k in possible])


def drop_p(old_passes: np.ndarray, old: np.ndarray, new_passes: np.ndarray, new: np.ndarray) -> float:
    """The chance of so few passes in the new run, if no case has changed. One entry per case."""
    passes = old_passes + new_passes
    fewest = np.maximum(passes - old, 0)
    mixed = np.minimum(new, passes) > fewest
    strata = Counter(zip(old[mixed].tolist(), new[mixed].tolist(), passes[mixed].tolist(), strict=True))
    terms = [(hypergeometric(*key), count) for key, count in sorted(strata.items())]
    return lower_tail(terms, int((new_passes - fewest).sum()))


def lower_tail(terms: list[tuple[np.ndarray, int]], observed: int) -> float:
    """P(sum <= observed), for `count` independent copies of each distribution on 0, 1, 2..."""
    width = sum((len(pmf) - 1) * count for pmf, count in terms)
    if observed >= width:
        return 1.0
    if width > MOST_DIRECT and observed > 0:
        return _tilted_tail(terms, observed)
    total = np.ones(1)
    for pmf, count in terms:
        for _ in range(count):
            total = np.convolve(total, pmf)[: observed + 1]
    return min(1.0, float(total.sum()))


def _tilted_tail(terms: list[tuple[np.ndarray, int]], observed: int) -> float:
    """By FFT, after shifting the mean onto `observed`, where rounding then cannot swamp a tiny tail."""
    steps = np.arange(max(len(pmf) for pmf, _ in terms))
    counts = np.array([count for _, count in terms])
    with np.errstate(divide="ignore"):
        logs = np.log([np.pad(pmf, (0, len(steps) - len(pmf))) for pmf, _ in terms])
    low, high = -60.0, 0.0
    for _ in range(40):
        tilt = (low + high) / 2
        log_norms = np.logaddexp.reduce(logs + tilt * steps, axis=1)
        tilted = np.exp(logs + tilt * steps - log_norms[:, None])
        means = tilted @ steps
        low, high = (tilt, high) if counts @ means < observed else (low, tilt)
    spread = max(0.0, counts @ (tilted @ steps**2 - means**2)) ** 0.5
    # The transform wraps around. Fifteen deviations to either side, nothing is left to wrap.
    reach = int(15 * spread) + 8 * len(steps) + 32
    first, size = int(counts @ means) - reach, 1 << (2 * reach).bit_length()
    if observed >= first + size:
        return 1.0
    transform = np.ones(size // 2 + 1, complex)
    for pmf, count in zip(tilted, counts, strict=True):
        transform *= np.fft.rfft(pmf, size) ** count
    sums = np.arange(max(first, 0), observed + 1)
    tail = np.fft.irfft(transform, size)[sums % size] @ np.exp(tilt * (observed - sums))
    return min(1.0, exp(counts @ log_norms - tilt * observed + np.log(tail)))
