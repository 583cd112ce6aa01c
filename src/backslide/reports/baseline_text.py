"""The prompts and outputs of a report's baseline and run. They come from views that leave out the hold-out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import orjson

from backslide.baseline.changes import Change, changes
from backslide.baseline.pairing import GraderChanges, pair
from backslide.baseline.snapshot import snapshot_of
from backslide.reports.reader import RunReader
from backslide.store.runs import complete_runs, describe
from backslide.store.views import Views
from backslide.summary import Flip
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
class BaselineText:
    """Where the baseline's prompts and outputs can be read."""

    views: Views  # of that run and the report's
    run_id: str | None  # None if no stored run has them
    changes: list[Change]  # the summary's, with any diffs that this run adds
    note: str | None = None  # for the reader, if this is not the baseline's own run


@dataclass(frozen=True, slots=True)
class FlipExample:
    """A case that got worse: its input, an output of the baseline's (if stored), and one that fails now."""

    case_id: str
    input: str
    before: str | None
    now: str | None


def find_baseline_text(report: RunReader) -> BaselineText:
    """Find the baseline's run, or else a recent run that showed no change from the baseline.

    A baseline file holds no text, and CI's store seldom has its run.
    """
    summary = report.summary
    wanted, found = summary.baseline_run_id, summary.changes
    if wanted is None:
        return BaselineText(report.views, None, found)
    views = Views(report.store, [report.run_id, wanted])
    if views.column("select run_id from raw.runs where run_id = ?", wanted):
        return BaselineText(views, wanted, found)
    missing = "The baseline's run is not in this store"
    if (stand_in := _unchanged_run(report)) is None:
        return BaselineText(
            report.views, None, found, f"{missing}, so its prompts and outputs cannot be shown."
        )
    views = Views(report.store, [report.run_id, stand_in])
    before, now = snapshot_of(views, stand_in), snapshot_of(views, report.run_id)
    pairs = pair(before, now, describe(views, report.run_id).options.selection)
    diffs = {
        one.kind: one.diff for one in changes(views, before, now, pairs, GraderChanges.between(before, now))
    }
    found = [replace(change, diff=change.diff or diffs.get(change.kind)) for change in found]
    note = f"{missing}. Earlier prompts and outputs are from run {stand_in}, in which no change from it was seen."
    return BaselineText(views, stand_in, found, note)


def _unchanged_run(report: RunReader) -> str | None:
    summary = report.summary
    runs = [
        run
        for run in islice(complete_runs(report.store, summary.run.suite), _RUNS_SEARCHED)
        if run.run_id != report.run_id
    ]
    ids = [run.run_id for run in sorted(runs, key=lambda run: not run.is_full)]
    unchanged = set(Views(report.store, ids).column(_UNCHANGED, summary.baseline_run_id))
    return next((run_id for run_id in ids if run_id in unchanged), None)


def case_fields(text: str) -> dict[str, str]:
    """A case's inputs, expectations or metadata, from their JSON."""
    return {name: to_text(value) for name, value in orjson.loads(text).items()}


def flip_examples(report: RunReader, baseline: BaselineText, flips: Sequence[Flip]) -> list[FlipExample]:
    if not flips:
        return []
    ids = [flip.case_id for flip in flips]
    examples = baseline.views.rows(_EXAMPLES, report.run_id, ids)
    texts = {(row["run_id"], row["case_id"]): row["text"] for row in examples}
    query = "select case_id, inputs from cases where list_contains(?, case_id)"
    inputs = {row["case_id"]: case_fields(row["inputs"]) for row in report.views.rows(query, ids)}
    return [
        FlipExample(
            case_id,
            "\n".join(inputs[case_id].values())[:1000],
            texts.get((baseline.run_id, case_id)),
            texts.get((report.run_id, case_id)),
        )
        for case_id in ids
    ]
