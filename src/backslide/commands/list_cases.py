"""Listing cases without giving the hold-out away."""

from dataclasses import dataclass

from backslide.case import Case
from backslide.cases.load import Dataset
from backslide.store.holdout_looks import record_holdout_look
from backslide.store.runs import newest_first, open_store_if_any


@dataclass(frozen=True, slots=True)
class Listing:
    """`looks` is the number of looks at the hold-out so far, if this was one and there is a store."""

    cases: list[Case]
    hidden: int
    looks: int | None = None


def visible_cases(dataset: Dataset, *, with_marked: bool = False) -> Listing:
    """`with_marked` keeps those that their own `holdout` field holds out, and not a freeze alone."""
    hidden = set(dataset.frozen if with_marked else dataset.frame["holdout"].arg_true())
    return Listing(dataset.cases([row for row in range(len(dataset)) if row not in hidden]), len(hidden))


def revealed_cases(dataset: Dataset, store: str | None, suite: str | None) -> Listing:
    """Every case. The look is recorded with the suite's newest run, or else the store's."""
    looks = None
    opened = open_store_if_any(store) if dataset.frame["holdout"].any() else None
    if opened and (run := next(newest_first(opened, suite), None) or next(newest_first(opened), None)):
        looks = record_holdout_look(opened, run.run_id, None)
    return Listing(dataset.cases(range(len(dataset))), 0, looks)
