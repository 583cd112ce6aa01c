"""A run's failures, grouped by check and reason with no model."""

from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from backslide.viewer.site import OpenRun

_FAILURES = """
    select case_id, sample, grader as "check", coalesce(error, reason, '') as reason
    from grades
    where phase = 'first' and passed is not true
    union all
    select case_id, sample, replace(outcome, '_', ' '), coalesce(error, '')
    from samples
    where phase = 'first' and outcome in ('task_error', 'provider_error')
"""
OTHER_REASONS = "other reasons, each of one case"


@dataclass(frozen=True, slots=True)
class FailureCause:
    check: str
    cause: str
    cases: int
    samples: int


@lru_cache(2)  # Each group that is opened asks again.
def failures(opened: OpenRun) -> pl.DataFrame:
    """One row for each check that a visible sample did not pass: `case_id`, `sample`, `check`, `reason`, `cause`.

    The cause is the reason itself if several cases share it. Otherwise it is the reason without its quotations
    and numbers, if several share that.
    """
    found = opened.views.frame(_FAILURES).filter(~pl.col("case_id").is_in(opened.hidden))
    reason = pl.col("reason")
    shape = reason.str.replace_all(r""""[^"]*"|\B'[^']*'""", '"…"').str.replace_all(r"-?\d+(?:[.,]\d+)*", "#")

    def cases_with(column: str) -> pl.Expr:
        return pl.col("case_id").n_unique().over("check", column)

    found = found.with_columns(cause=pl.when(cases_with("reason") > 1).then(reason).otherwise(shape))
    found = found.with_columns(
        cause=pl.when(cases_with("cause") > 1).then("cause").otherwise(pl.lit(OTHER_REASONS))
    )
    # Where nothing is hidden by it, a group goes by its one reason.
    only = reason.n_unique().over("check", "cause") == 1
    return found.with_columns(cause=pl.when(only).then(reason).otherwise("cause")).sort(
        "case_id", "sample", "check"
    )


def causes(found: pl.DataFrame) -> list[FailureCause]:
    """The largest first."""
    counts = found.group_by("check", "cause").agg(cases=pl.col("case_id").n_unique(), samples=pl.len())
    ordered = counts.sort(-pl.col("cases").cast(int), -pl.col("samples").cast(int), "check", "cause")
    return [FailureCause(*row) for row in ordered.iter_rows()]
