"""A suite's runs over commits, as figures and as one page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import polars as pl

from backslide.errors import InputError
from backslide.reports.next_steps import NextStep, store_option
from backslide.reports.templating import Page, PageMaker
from backslide.states import Trigger, Verdict
from backslide.store.files import Store
from backslide.store.runs import StoredRun, complete_runs, newest_first
from backslide.store.views import Views
from backslide.summary import PassRate, Record, from_row
from backslide.text.format import iso_time

MOST_RUNS = 1000
_MOST_CELLS = 500_000
_FIGURES = '"cases", pass_rate, pass_low, pass_high, cost_mean_usd, latency_p50_ms, latency_p95_ms'
_CATEGORIES = f"""
    with blocked as (
        select distinct run_id, category, true as regressed
        from findings join runs using (run_id)
        where findings.status = 'regressed' and findings.baseline_run_id is not distinct from runs.baseline_run_id
    )
    select run_id, category, {_FIGURES}, coalesce(regressed, false) as regressed
    from history left join blocked using (run_id, category)
    order by category
"""
# Cases with a lasting shift come first. They are ranked by the cumulative sum of their distance from their own
# mean (Page 1954), which such a shift raises and flakiness does not.
_CASES = """
    with centred as (
        select *, pass_rate - avg(pass_rate) over (partition by case_id) as excess
        from case_history
        where case_id not in (select case_id from raw.cases where holdout)
    ),
    summed as (
        select *, abs(sum(excess) over (partition by case_id order by started_at)) as shift from centred
    )
    select
        case_id, arg_max(category, started_at) as category,
        coalesce(min(pass_rate) < max(pass_rate), false) as moved,
        list({'run_id': run_id, 'passes': passes, 'scored': scored, 'hash': case_hash} order by started_at) as results
    from summed
    group by case_id
    order by round(max(shift), 9) desc, avg(pass_rate), case_id
"""


@dataclass(frozen=True)
class Trend(PassRate):
    """The figures that are charted over time."""

    cost_mean_usd: float | None
    latency_p50_ms: float | None
    latency_p95_ms: float | None


@dataclass(frozen=True)
class CategoryTrend(Trend):
    category: str
    regressed: bool


@dataclass(frozen=True)
class ModelInUse:
    role: str
    model: str | None
    served_model: str | None


@dataclass(frozen=True)
class PastRun(Trend):
    run_id: str
    git_commit: str | None
    git_dirty: bool | None
    trigger: Trigger
    verdict: Verdict
    is_full: bool
    with_holdout: bool
    started_at: str
    categories: list[CategoryTrend]
    models: list[ModelInUse]
    model_changes: list[str]  # a sentence for each role whose model differs from the run before

    def served(self, role: str) -> str:
        names = {model.served_model or model.model for model in self.models if model.role == role}
        return ", ".join(sorted(filter(None, names)))


@dataclass(frozen=True)
class History:
    suite: str
    runs: list[PastRun]  # the oldest first


def gather(store: Store, suite: str | None = None, *, last: int = 60, partial: bool = False) -> History:
    """The latest complete runs of a suite (by default the latest run's), oldest first. Variants are left out.

    So are runs of some of the cases, unless `partial`: their rates are not comparable with the others'.
    """
    if not 1 <= last <= MOST_RUNS:
        raise InputError(f"--last must be from 1 to {MOST_RUNS:,}, not {last}.")
    suite = suite or next((run.suite for run in newest_first(store)), None)
    found = list(islice(complete_runs(store, suite, full=not partial), last))[::-1]
    if not found:
        names = ", ".join(sorted({run.suite for run in newest_first(store)})) or "none"
        raise InputError(
            f'The store at {store.name} has no complete{"" if partial else ", full"} run of "{suite or "any suite"}". '
            f"Its suites: {names}.{'' if partial else ' Add --partial to count smoke runs and other selections.'}"
        )
    return history_of(store, found)


def history_of(store: Store, found: Sequence[StoredRun]) -> History:
    """The figures of these complete runs of one suite, which are given oldest first."""
    views = Views(store, [run.run_id for run in found])
    totals = {row["run_id"]: row for row in views.rows(f"select run_id, {_FIGURES} from run_metrics")}
    categories = _by_run(views, CategoryTrend, _CATEGORIES)
    models = _by_run(
        views, ModelInUse, "select distinct run_id, role, model, served_model from models order by all"
    )
    runs = [
        PastRun(
            **totals[run.run_id],
            **{
                name: getattr(run, name)
                for name in ("git_commit", "git_dirty", "trigger", "verdict", "is_full", "with_holdout")
            },
            started_at=iso_time(run.started_at),
            categories=categories[run.run_id],
            models=models[run.run_id],
            model_changes=[],
        )
        for run in found
    ]
    for run, role, before in _model_changes(runs):
        run.model_changes.append(f"The {role}'s model: {before} → {run.served(role)}")
    return History(found[0].suite, runs)


def render(store: Store, history: History) -> str:
    cases, page = cases_over_time(store, history), history_page(store, history)
    listed = grid_rows(history, cases.head(_MOST_CELLS // len(history.runs)))
    values = {**page.values, "unlisted": cases.height - len(listed)}
    return PageMaker().write(replace(page, data={**page.data, "cases": listed}, values=values))


def history_page(store: Store, history: History) -> Page:
    """The page without its `cases`."""
    new_models = {run.run_id: run.served(role) for run, role, _ in reversed(_model_changes(history.runs))}
    values = {
        "suite": history.suite,
        "runs": history.runs,
        "unlisted": 0,
        "steps": _steps(store, history.runs),
    }
    return Page("history.html", ["history.js"], {"runs": history.runs, "new_models": new_models}, values)


def cases_over_time(store: Store, history: History) -> pl.DataFrame:
    """A row for each visible case, with its `results` in each run."""
    return Views(store, [run.run_id for run in history.runs]).frame(_CASES)


def grid_rows(history: History, cases: pl.DataFrame) -> list[dict[str, Any]]:
    """For each case and run: passes, scored samples, and whether the case was edited since the run before."""
    places = {run.run_id: place for place, run in enumerate(history.runs)}
    rows = []
    for case_id, category, moved, results in cases.iter_rows():
        cells: list[tuple[int, int, int] | None] = [None] * len(places)
        for before, one in pairwise([results[0], *results]):
            cells[places[one["run_id"]]] = one["passes"], one["scored"], int(one["hash"] != before["hash"])
        rows.append({"id": case_id, "category": category, "moved": moved, "cells": cells})
    return rows


def _steps(store: Store, runs: list[PastRun]) -> list[NextStep]:
    """Read the latest run, and compare it with the last that passed, or else with the first."""
    *earlier, latest = runs
    steps = [NextStep(f"backslide report {latest.run_id}{store_option(store)}", "read the latest run")]
    if earlier:
        passed = [run for run in earlier if run.verdict == Verdict.PASS and latest.verdict != Verdict.PASS]
        other, words = (passed[-1], "the last that passed") if passed else (earlier[0], "the first")
        command = f"backslide report {other.run_id} {latest.run_id}{store_option(store)}"
        steps.append(NextStep(command, f"compare it with {words}"))
    return steps


def _by_run(views: Views, kind: type[Record], query: str) -> dict[str, list[Record]]:
    grouped = defaultdict(list)
    for row in views.rows(query):
        grouped[row["run_id"]].append(from_row(kind, row))
    return grouped


def _model_changes(runs: list[PastRun]) -> list[tuple[PastRun, str, str]]:
    """Each run and role whose model changed, with the model that it had before."""
    return [
        (run, role, before.served(role))
        for role in ("task", "judge", "user")
        for before, run in pairwise(run for run in runs if run.served(role))
        if before.served(role) != run.served(role)
    ]
