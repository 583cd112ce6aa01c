"""A sample's latency as it would have been with every call live and no waiting."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """A call that ran from `start` to `end` in one thread or asyncio task, and took `seconds` when live."""

    start: float
    end: float
    seconds: float
    strand: object


def correction(spans: Sequence[Span]) -> float:
    """Seconds to add to the wall time, so that the longest chain of calls counts at its original latency.

    A strand is a thread or asyncio task. A call follows the previous call of its strand. It also follows
    the finished calls of strands that began since then, which it is taken to have started and awaited.
    """
    if all(span.strand is spans[0].strand for span in spans):
        return sum(span.seconds - (span.end - span.start) for span in spans)
    began: dict[int, float] = {}
    latest: dict[int, tuple[float, float]] = {}  # for each strand: when its last call ended, and would have
    for span in sorted(spans, key=lambda span: span.start):
        strand = id(span.strand)
        since = latest[strand][0] if strand in latest else float("-inf")
        before = [
            ends
            for other, ends in latest.items()
            if other == strand or (began[other] >= since and ends[0] <= span.start)
        ]
        began.setdefault(strand, span.start)
        latest[strand] = (span.end, span.start + _shift(before) + span.seconds)
    return _shift(list(latest.values()))


def _shift(ends: Sequence[tuple[float, float]]) -> float:
    return max(would for _, would in ends) - max(did for did, _ in ends) if ends else 0.0


def covered(intervals: Iterable[Sequence[float]], now: float) -> float:
    """The length of the union of some intervals, up to now."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(map(tuple, intervals)):
        end = min(end, now)
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
