"""Choosing the outputs to label."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from backslide.text.json import fingerprint

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Candidate:
    """One distinct output of one case. `verdict` is what the judges said of it."""

    id: str
    case_id: str
    category: str
    verdict: Hashable
    sample: int = 0


def draw(
    candidates: Sequence[Candidate], count: int, taken: Collection[str] = ()
) -> list[tuple[Candidate, float]]:
    """An even spread over verdicts, then categories, then cases, in an order that gives no verdict away.

    Failures are usually rare, and are drawn more than their share. Each output's weight restores that share.
    """
    left = sorted((one for one in candidates if one.id not in taken), key=lambda one: fingerprint(one.id))
    keys: list[Callable[[Candidate], Hashable]] = [
        lambda x: x.verdict,
        lambda x: x.category,
        lambda x: x.case_id,
    ]
    chosen = _in_turns(left, keys)[:count]
    had, got = Counter(one.verdict for one in left), Counter(one.verdict for one in chosen)
    chosen.sort(key=lambda one: fingerprint([one.id, "order"]))
    return [
        (one, round(had[one.verdict] / len(left) / (got[one.verdict] / len(chosen)), 4)) for one in chosen
    ]


def _in_turns(items: list[T], keys: Sequence[Callable[[T], Hashable]]) -> list[T]:
    if not keys:
        return items
    groups = defaultdict(list)
    for item in items:
        groups[keys[0](item)].append(item)
    queues = [_in_turns(group, keys[1:]) for group in groups.values()]
    turns = ((turn, item) for queue in queues for turn, item in enumerate(queue))
    return [item for _, item in sorted(turns, key=lambda pair: pair[0])]
