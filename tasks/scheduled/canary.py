"""The canary: draw the oldest recordings again, and test whether the model still answers as it did."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from backslide.calls.recordings import DAY_S, Recordings
from backslide.cases.select import select
from backslide.gate.exact import Counts, count_p
from backslide.options import UNGATED, Options, Selection, Spending
from backslide.states import SCORED, Outcome
from backslide.store.views import quote
from backslide.tasks.run import Run
from backslide.tasks.sample.result import Result
from backslide.tasks.sample.sampler import Sampler, sample_shard
from backslide.tasks.scratch_run import scratch_run
from backslide.text.format import p_value
from backslide.text.phrases import plural

NIGHTS = 7
WEEK_S = NIGHTS * DAY_S
FIRED = "The canary saw a change of model:"
CUT_SHORT = "The canary was cut short, and could not tell whether the model has changed."
#: The share of nights on which an unchanged model may fire the canary, by what is tested.
LEVELS = {"overall": 0.02, "categories": 0.02, "length": 0.01}


@dataclass(frozen=True, slots=True)
class Shift:
    what: str
    p_value: float  # two-sided and uncorrected


def recorded_cases(run: Run, recordings: Recordings) -> pl.DataFrame:
    """The run's cases that have recordings, with `row`, `input_hash` and `drawn_at`."""
    hashes = [run.dataset.input_hash(row) for row in run.rows]
    ages = pl.DataFrame(
        list(recordings.oldest().items()),
        schema={"input_hash": pl.String, "drawn_at": pl.Float64},
        orient="row",
    )
    cases = run.dataset.frame[run.rows].select("case_id", "category")
    return cases.with_columns(row=run.rows, input_hash=pl.Series(hashes, dtype=pl.String)).join(
        ages, on="input_hash"
    )


def choose_canary(recorded: pl.DataFrame, suite_cases: pl.DataFrame) -> pl.DataFrame:
    """Pick the cases to draw again: the oldest seventh of each category, topped up to a smoke suite's size.

    Cases with the same inputs share their recordings, and so count once.
    """
    least = len(select(suite_cases, Selection(smoke=True, holdout=True)))
    ranked = (
        recorded.sort("drawn_at", "case_id")
        .unique("input_hash", keep="first", maintain_order=True)
        .with_columns(turn=pl.int_range(pl.len()).over("category"))
        .with_columns(due=pl.col("turn") * NIGHTS < pl.len().over("category"))
        .sort("due", "turn", "drawn_at", descending=[True, False, False])
    )
    return ranked.head(max(least, int(ranked["due"].sum())))


def replay_canary(run: Run, canary: pl.DataFrame) -> pl.DataFrame:
    """Run today's code on the old recordings, so that an edit is never taken for a change of model."""
    options = Options(
        selection=Selection(ids=tuple(canary["case_id"]), holdout=True),
        samples=run.samples,
        spending=Spending(offline=True),
        gating=UNGATED,
    )
    with scratch_run(run.suite, options, run.store) as replayed:
        return _answers(replayed)


def redraw_canary(run: Run, canary: pl.DataFrame, sampler: Sampler) -> pl.DataFrame:
    """Draw the canary's samples from the provider, as the first samples of the run."""
    sampler.meter.recordings.retire(drawn_before=time.time(), input_hashes=canary["input_hash"])
    sample_shard(canary["row"].to_list(), sampler)
    sampler.sink.flush()
    run.continued = True
    return _answers(run)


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


def note_on(old: pl.DataFrame, new: pl.DataFrame, shift: Shift | None) -> str:
    """The canary's finding, as a note for the report."""
    compared = old.join(new, on="case_id", how="semi")["case_id"].n_unique()
    cases = plural(compared, "case")
    if not compared:
        return "The canary compared nothing: none of its cases was scored both from recordings and anew."
    if shift is None:
        return f"The canary compared {cases} with their recordings, and saw no change of model."
    return (
        f"{FIRED} {shift.what} moved when {cases} were drawn again (p = {p_value(shift.p_value)}). "
        "The old recordings were retired, and the whole run is fresh. Other runs replay its replies only "
        "once it has passed or been accepted."
    )


def _two_sided(cases: pl.DataFrame, label: str) -> float:
    columns = (f"old_{label}", "old", f"new_{label}", "new")
    counts = Counts(*(cases[name].to_numpy().astype(int) for name in columns))
    return min(1.0, 2 * min(count_p(counts), count_p(counts.mirrored())))


def _answers(run: Run) -> pl.DataFrame:
    scored = ", ".join(map(quote, SCORED))
    return run.views.frame(
        "select case_id, category, outcome = 'pass' as passed, coalesce(length(output), 0) as length "
        f"from raw.results where run_id = {quote(run.run_id)} and outcome in ({scored})"
    )
