"""Bootstrap intervals for mean scores."""

import numpy as np
import polars as pl

RESAMPLES = 2000
MOST_LEVELS = 64


def bootstrap_means(frame: pl.DataFrame, by: list[str], value: str) -> pl.DataFrame:
    """A 95% interval for the mean of `value` in each group: the `by` columns, `low` and `high`.

    Each row is one case, and values run from 0 to 1. Null values are left out.
    """
    values = pl.col(value).cast(pl.Float64).drop_nulls().sort().implode()
    groups = frame.group_by(by).agg(values).sort(by) if by else frame.select(values)
    bounds = [_interval(group.to_numpy()) for group in groups[value]]
    return groups.with_columns(
        low=pl.Series([low for low, _ in bounds], dtype=pl.Float64),
        high=pl.Series([high for _, high in bounds], dtype=pl.Float64),
    ).select(*by, "low", "high")


def _interval(ordered: np.ndarray) -> tuple[float | None, float | None]:
    """Rubin's Bayesian bootstrap, with half a case added at each end of the scale.

    A plain bootstrap has no width where all cases agree. On scores of only 0 and 1 this one is
    Jeffreys' interval.
    """
    if not len(ordered):
        return None, None
    mean = float(ordered.mean())
    # Runs of neighbours stand in for their cases, so that the work does not grow with the group.
    starts = np.flatnonzero(np.diff(np.floor(ordered * MOST_LEVELS), prepend=-np.inf))
    counts = np.diff(starts, append=len(ordered))
    levels = np.r_[np.add.reduceat(ordered, starts) / counts, 0, 1]
    rng = np.random.default_rng(0)
    means = rng.dirichlet(np.r_[counts, 0.5, 0.5], RESAMPLES) @ levels
    within = np.square(ordered - np.repeat(levels[:-2], counts)).sum() ** 0.5 / len(ordered)
    means = np.sort(means + rng.normal(0, within, RESAMPLES))
    tail = RESAMPLES // 40
    return max(0.0, min(float(means[tail]), mean)), min(1.0, max(float(means[-1 - tail]), mean))
