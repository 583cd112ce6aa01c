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
    """Pick outputs evenly over verdicts, then categories, then cases, and shuffle them to hide the verdicts.

    Failures are usually rare, so they are drawn more than their share. Each pick has a weight that undoes this.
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
    """Group the items by each key in turn, and take one from each group, round after round."""
    if not keys:
        return items
    groups = defaultdict(list)
    for item in items:
        groups[keys[0](item)].append(item)
    queues = [_in_turns(group, keys[1:]) for group in groups.values()]
    turns = ((turn, item) for queue in queues for turn, item in enumerate(queue))
    return [item for _, item in sorted(turns, key=lambda pair: pair[0])]
