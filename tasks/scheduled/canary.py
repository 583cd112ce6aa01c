"""The canary: draw the oldest recordings again, and test whether the model still answers as it did."""

import time

import polars as pl

from backslide.calls.recordings import DAY_S, Recordings
from backslide.cases.select import select
from backslide.options import UNGATED, Options, Selection, Spending
from backslide.states import SCORED
from backslide.store.views import quote
from backslide.tasks.run import Run
from backslide.tasks.sample.sampler import Sampler, sample_shard
from backslide.tasks.scratch_run import scratch_run
from backslide.tasks.shift import Shift
from backslide.text.format import p_value
from backslide.text.phrases import plural

NIGHTS = 7
WEEK_S = NIGHTS * DAY_S
FIRED = "The canary saw a change of model:"
CUT_SHORT = "The canary was cut short, and could not tell whether the model has changed."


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


def _answers(run: Run) -> pl.DataFrame:
    scored = ", ".join(map(quote, SCORED))
    return run.views.frame(
        "select case_id, category, outcome = 'pass' as passed, coalesce(length(output), 0) as length "
        f"from raw.results where run_id = {quote(run.run_id)} and outcome in ({scored})"
    )
