"""The test of whether a model still answers as it did, for the nightly canary and the spot check."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from backslide.gate.exact import Counts, count_p
from backslide.states import Outcome
from backslide.tasks.sample.result import Result

#: The chance that an unchanged model is taken to have shifted, by what is tested.
LEVELS = {"overall": 0.02, "categories": 0.02, "length": 0.01}


@dataclass(frozen=True, slots=True)
class Shift:
    what: str
    p_value: float  # two-sided and uncorrected


def answers_of(results: Iterable[Result]) -> pl.DataFrame:
    """One side for `find_shift`, from scored samples."""
    rows = [(it.case_id, it.category, it.outcome == Outcome.PASS, len(it.output or "")) for it in results]
    return pl.DataFrame(rows, schema=["case_id", "category", "passed", "length"], orient="row")


def find_shift(old: pl.DataFrame, new: pl.DataFrame) -> Shift | None:
    """Test, in both directions, the pass rate overall and in each category, and the outputs' length.

    Each side has a row per sample: case_id, category, passed, length. Under an unchanged model a case's
    samples are exchangeable between the sides, so the gate's exact test applies to any label that is
    given without regard to side, such as "longer than this case's mean".
    """
    cases = (
        pl.concat([old.with_columns(new=False), new.with_columns(new=True)])
        .with_columns(long=pl.col("length") > pl.col("length").mean().over("case_id"))
        .group_by("case_id", "category")
        .agg(
            *((pl.col(label) & ~pl.col("new")).sum().alias(f"old_{label}") for label in ("passed", "long")),
            *((pl.col(label) & pl.col("new")).sum().alias(f"new_{label}") for label in ("passed", "long")),
            old=(~pl.col("new")).sum(),
            new=pl.col("new").sum(),
        )
        .sort("category")
    )
    groups = cases.partition_by("category")
    tests = [
        *(
            (f"the pass rate of {rows['category'][0]}", rows, "passed", LEVELS["categories"] / len(groups))
            for rows in groups
        ),
        ("the pass rate", cases, "passed", LEVELS["overall"]),
        ("the length of the outputs", cases, "long", LEVELS["length"]),
    ]
    shifts = [Shift(what, p) for what, rows, label, level in tests if (p := _two_sided(rows, label)) <= level]
    return min(shifts, key=lambda shift: shift.p_value, default=None)


def _two_sided(cases: pl.DataFrame, label: str) -> float:
    columns = (f"old_{label}", "old", f"new_{label}", "new")
    counts = Counts(*(cases[name].to_numpy().astype(int) for name in columns))
    return min(1.0, 2 * min(count_p(counts), count_p(counts.mirrored())))
