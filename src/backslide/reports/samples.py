"""The text behind a report, on both sides. It is read from views that leave the hold-out out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson

from backslide.baseline.changes import changes
from backslide.baseline.pairing import GraderChanges, pair
from backslide.baseline.snapshot import snapshot_of
from backslide.report import Report
from backslide.reports.wording import Summary
from backslide.store.runs import complete_runs, describe
from backslide.store.views import Views
from backslide.text.json import to_text

_RUNS_SEARCHED = 100
_UNCHANGED = """
    select run_id from comparisons
    where baseline_run_id = ?
        and list_has_all(['cases', 'gate'], coalesce(details ->> '$.changes[*].kind', []))
"""
_EXAMPLES = """
    select run_id, case_id,
        first(shortened(coalesce(output, error), 1000) order by (outcome = 'pass') = (run_id = $1), sample) as text
    from samples join cases using (run_id, case_id)
    where phase = 'first' and list_contains($2, case_id)
        and (case_id, case_hash) in (select case_id, case_hash from cases where run_id = $1)
    group by run_id, case_id
"""


@dataclass(frozen=True, slots=True)
class Earlier:
    """The stored run that gives the baseline's text, if there is one. `views` shows it and the report's run."""

    views: Views
    run_id: str | None
    changes: list[Summary]
    note: str | None = None


def find_earlier(report: Report) -> Earlier:
    """A baseline file holds no text, and its run is seldom in CI's store. A run of the same code often is."""
    summary = report.to_dict()
    wanted, found = summary["baseline_run_id"], summary["changes"]
    if wanted is None:
        return Earlier(report.views, None, found)
    views = Views(report.store, [report.run_id, wanted])
    if views.column("select run_id from raw.runs where run_id = ?", wanted):
        return Earlier(views, wanted, found)
    missing = "The baseline's run is not in this store"
    if (twin := _twin(report)) is None:
        return Earlier(report.views, None, found, f"{missing}, so its prompts and outputs cannot be shown.")
    views = Views(report.store, [report.run_id, twin])
    before, now = snapshot_of(views, twin), snapshot_of(views, report.run_id)
    pairs = pair(before, now, describe(views, report.run_id).options.selection)
    diffs = {
        one["kind"]: one["diff"]
        for one in changes(views, before, now, pairs, GraderChanges.between(before, now))
    }
    found = [change | {"diff": change["diff"] or diffs.get(change["kind"])} for change in found]
    note = f"{missing}. Earlier prompts and outputs are from run {twin}, in which no change from it was seen."
    return Earlier(views, twin, found, note)


def _twin(report: Report) -> str | None:
    summary = report.to_dict()
    runs = [
        run
        for run in islice(complete_runs(report.store, summary["suite"]), _RUNS_SEARCHED)
        if run.run_id != report.run_id
    ]
    ids = [run.run_id for run in sorted(runs, key=lambda run: not run.is_full)]
    unchanged = set(Views(report.store, ids).column(_UNCHANGED, summary["baseline_run_id"]))
    return next((run_id for run_id in ids if run_id in unchanged), None)


def fields(text: str) -> dict[str, str]:
    """A case's inputs, expectations or metadata, from their JSON."""
    return {name: to_text(value) for name, value in orjson.loads(text).items()}


def flip_outputs(report: Report, earlier: Earlier, flips: Sequence[Summary]) -> list[dict[str, Any]]:
    """Each flip with its `input`, an output from `before` (if stored), and one that fails `now`."""
    if not flips:
        return []
    ids = [flip["case_id"] for flip in flips]
    examples = earlier.views.rows(_EXAMPLES, report.run_id, ids)
    texts = {(row["run_id"], row["case_id"]): row["text"] for row in examples}
    query = "select case_id, inputs from cases where list_contains(?, case_id)"
    inputs = {row["case_id"]: fields(row["inputs"]) for row in report.views.rows(query, ids)}
    return [
        flip
        | {
            "input": "\n".join(inputs[case_id].values())[:1000],
            "before": texts.get((earlier.run_id, case_id)),
            "now": texts.get((report.run_id, case_id)),
        }
        for case_id, flip in zip(ids, flips, strict=True)
    ]
