"""The text behind a report: inputs, outputs, reasons and calls, on both sides, cut to a length.

Everything is read through `cases`, which leaves the hold-out out.
"""

from collections.abc import Sequence
from typing import Any

import orjson

from backslide.jsontext import to_text
from backslide.report import Report
from backslide.reports.wording import Summary
from backslide.store.views import Views

_EXAMPLES = """
    select run_id, case_id,
        first(shortened(coalesce(output, error), 1000) order by (outcome = 'pass') = (run_id = $1), sample) as text
    from samples
    where phase = 'first' and list_contains($2, case_id)
    group by run_id, case_id
"""


def both_sides(report: Report) -> Views:
    """The run, and its baseline's run if the store has it."""
    return Views(report.store, list(filter(None, [report.run_id, report.to_dict()["baseline_run_id"]])))


def fields(text: str) -> dict[str, str]:
    """A case's inputs, expectations or metadata, from their JSON."""
    return {name: to_text(value) for name, value in orjson.loads(text).items()}


def flip_outputs(report: Report, flips: Sequence[Summary]) -> list[dict[str, Any]]:
    """Each flip with its `input`, an output that passed `before` (if stored), and one that fails `now`."""
    if not flips:
        return []
    views, ids = both_sides(report), [flip["case_id"] for flip in flips]
    texts = {
        (row["run_id"], row["case_id"]): row["text"] for row in views.rows(_EXAMPLES, report.run_id, ids)
    }
    query = "select case_id, inputs from cases where list_contains(?, case_id)"
    inputs = {row["case_id"]: fields(row["inputs"]) for row in report.views.rows(query, ids)}
    return [
        flip
        | {
            "input": "\n".join(inputs[case_id].values())[:1000],
            "before": texts.get((report.to_dict()["baseline_run_id"], case_id)),
            "now": texts.get((report.run_id, case_id)),
        }
        for case_id, flip in zip(ids, flips, strict=True)
    ]
