"""One thing that is compared (the outcome, a check or a score), and its tally case by case."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from backslide.gate.exact import Counts

MeasureKind = Literal["outcome", "check", "score"]

UNSCORED = -1.0  # the value of a sample that should have had one
BASELINE_PROBES, MOST_PROBES = 10, 20  # a case
FEWEST_PROBES = 5  # A case with fewer scored probes in the baseline is taken to have none.
FIRM = 0.9  # A firm case passes at least this share of its probes.
SAME = 2e-3  # scores this close are equal: a baseline stores them rounded


class SampleRows(NamedTuple):
    """One side's samples, with one entry per sample that the measure applies to."""

    case: np.ndarray  # index into the suite's cases
    value: np.ndarray  # from 0 to 1, or UNSCORED
    needs: np.ndarray  # the samples a case that a look must have to include it; 0 in the first phase
    twin: np.ndarray  # the baseline row that it is a replay of, or -1

    @classmethod
    def fresh(cls, case: np.ndarray, value: np.ndarray) -> "SampleRows":
        """First-phase samples, none of them a replay."""
        return cls(case, value, np.zeros(len(case), int), np.full(len(case), -1))

    @classmethod
    def none(cls) -> "SampleRows":
        return cls.fresh(np.zeros(0, int), np.zeros(0))

    def where(self, keep: np.ndarray) -> "SampleRows":
        return SampleRows(*(column[keep] for column in self))

    def plus(self, more: "SampleRows") -> "SampleRows":
        return SampleRows(*map(np.concatenate, zip(self, more, strict=True)))


class CaseTallies(NamedTuple):
    """One entry per case."""

    counts: Counts  # what the exact tests see
    old_mean: np.ndarray
    new_mean: np.ndarray
    drop: np.ndarray  # NaN where a side has nothing scored
    replay_drop: np.ndarray  # the part of the drop that is on the baseline's own replies
    worse_replays: np.ndarray
    better_replays: np.ndarray


@dataclass(slots=True)
class Measure:
    kind: MeasureKind
    name: str | None
    old: SampleRows
    new: SampleRows
    old_probes: SampleRows = field(default_factory=SampleRows.none)  # `needs` is a probe's number, from 1
    new_probes: SampleRows = field(default_factory=SampleRows.none)

    @property
    def has_unscored(self) -> bool:
        return bool((self.new.value == UNSCORED).any())

    def probe_counts(self, cases: int, size: int) -> Counts:
        """What the exact test sees of each side's first `size` probes of each case."""
        old, new = (
            side.where((side.needs <= size) & (side.value != UNSCORED))
            for side in (self.old_probes, self.new_probes)
        )
        count = split_counts if self.kind == "score" and len(new.case) else plain_counts
        return count(old.case, old.value, new.case, new.value, cases)

    def tally(self, cases: int, size: float, worst: bool = False) -> CaseTallies:
        """On the first `size` samples of each case. `worst` takes unscored samples for failures."""
        old, new = self.old, self.new.where(self.new.needs <= size)
        old_kept = old.value != UNSCORED
        if worst:
            # On both sides, so that only what is newly unscored tells against the run.
            old_kept = np.bincount(old.case, old_kept, cases)[old.case] > 0
        else:
            new = new.where(new.value != UNSCORED)
        old_value, new_value = np.maximum(old.value, 0), np.maximum(new.value, 0)
        old_mean = means(old.case[old_kept], old_value[old_kept], cases)
        new_mean = means(new.case, new_value, cases)

        replays = np.flatnonzero(new.twin >= 0)
        replays = replays[old_kept[new.twin[replays]]]
        twins, replayed = new.twin[replays], new.case[replays]
        lost = old_value[twins] - new_value[replays]
        worse = np.bincount(replayed[lost > SAME], minlength=cases)
        better = np.bincount(replayed[lost < -SAME], minlength=cases)
        drawn = np.bincount(new.case, minlength=cases)
        replay_drop = np.bincount(replayed, lost * (np.abs(lost) > SAME), cases) / np.maximum(drawn, 1)

        # Replays that all scored as before are no new evidence, so they and their originals are not counted.
        unchanged = (worse + better == 0)[replayed]
        new_kept = np.ones(len(new.case), bool)
        new_kept[replays[unchanged]] = old_kept[twins[unchanged]] = False
        count = split_counts if self.kind == "score" else plain_counts
        counts = count(
            old.case[old_kept], old_value[old_kept], new.case[new_kept], new_value[new_kept], cases
        )

        copies = np.bincount(replayed, minlength=cases)
        only_replays = (copies > 0) & ((copies == drawn) | (counts.old == 0))
        drop = np.where(only_replays, replay_drop, old_mean - new_mean)
        return CaseTallies(counts, old_mean, new_mean, drop, replay_drop, worse, better)


def means(group: np.ndarray, value: np.ndarray, groups: int) -> np.ndarray:
    """The mean of each group's values that are not NaN, or NaN where it has none."""
    known = ~np.isnan(value)
    sizes = np.bincount(group[known], minlength=groups)
    return np.bincount(group[known], value[known], groups) / np.where(sizes, sizes, np.nan)


def plain_counts(
    old_case: np.ndarray, old_value: np.ndarray, new_case: np.ndarray, new_value: np.ndarray, cases: int
) -> Counts:
    groups = (old_case[old_value > 0], old_case, new_case[new_value > 0], new_case)
    return Counts(*(np.bincount(group, minlength=cases) for group in groups))


def split_counts(
    old_case: np.ndarray, old_value: np.ndarray, new_case: np.ndarray, new_value: np.ndarray, cases: int
) -> Counts:
    """Count the values above each case's best cut (Otsu's: the most variance between the two parts).

    The cut is blind to which run a value came from, so the exact tests hold for these counts too.
    """
    case, value = np.r_[old_case, new_case], np.r_[old_value, new_value]
    order = np.lexsort((value, case))
    case, value = case[order], value[order]
    sizes = np.bincount(case, minlength=cases)
    below = np.arange(len(case)) - (np.cumsum(sizes) - sizes)[case] + 1
    # Centred values sum to zero over each case, so one running sum serves them all.
    running = np.cumsum(value - means(case, value, cases)[case])
    can_cut = np.flatnonzero((np.diff(value) > 0) & (np.diff(case) == 0))
    between = running[can_cut] ** 2 / (below * (sizes[case] - below))[can_cut]
    best = np.zeros(cases)
    np.maximum.at(best, case[can_cut], between)
    chosen = can_cut[between >= best[case[can_cut]] * (1 - 1e-6)]
    cut = np.full(cases, np.inf)
    np.minimum.at(cut, case[chosen], value[chosen])
    return plain_counts(old_case, old_value > cut[old_case], new_case, new_value > cut[new_case], cases)
