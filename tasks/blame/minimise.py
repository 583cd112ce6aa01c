"""Finding a smallest set of edits that has some effect, by halving."""

from collections.abc import Callable, Sequence

from backslide.tasks.blame.edits import Undone

#: Whether a set of edits has the effect. None if that combination does not run.
Test = Callable[[Undone], bool | None]
_MOST_CUTS_TRIED = 6


def smallest_set(edits: Sequence[int], test: Test, hunks: Sequence[int]) -> Undone:
    """Find a set from which no edit can be dropped, given that all `edits` have the effect and none have not.

    Each round finds the shortest beginning of the list that has the effect together with those found so far.
    Its last edit is needed. That takes about log2(n) tests for each edit of the answer.
    """
    found: Undone = frozenset()
    rest = list(edits)
    while rest:
        low, high = _shortest_beginning(rest, found, test, hunks)
        found |= _needed(rest[low:high], found.union(rest[:low]), test)
        rest = rest[:low]
        if rest and test(found):
            break
    return found


def _shortest_beginning(edits: list[int], found: Undone, test: Test, hunks: Sequence[int]) -> tuple[int, int]:
    """Give a length without the effect, and one with it. They are neighbours, unless no cut between them runs."""
    low, high = 0, len(edits)
    broken: set[int] = set()
    while cuts := [cut for cut in range(low + 1, high) if cut not in broken]:
        failed = sum(low < cut < high for cut in broken)
        # Where a cut does not run, one between two hunks is likelier to.
        between = [cut for cut in cuts if hunks[edits[cut - 1]] != hunks[edits[cut]]] if failed else []
        if failed >= _MOST_CUTS_TRIED and not between:
            break
        cut = min(between or cuts, key=lambda cut: abs(2 * cut - low - high))
        match test(found.union(edits[:cut])):
            case None:
                broken.add(cut)
            case True:
                high = cut
            case False:
                low = cut
    return low, high


def _needed(block: list[int], others: Undone, test: Test) -> Undone:
    """Narrow down a block that cannot be cut in order, as when its first and last edits depend on each other."""
    if len(block) == 1:
        return frozenset(block)
    for edit in block:
        if test(others | {edit}):
            return frozenset([edit])
    kept = frozenset(block)
    for edit in block:
        if test(others | (kept - {edit})):
            kept -= {edit}
    return kept
