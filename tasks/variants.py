"""The paired table of a suite's variants."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from backslide.errors import InputError
from backslide.report import Report
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.compare.comparison import compare_stored
from backslide.tasks.stage import task_of

_FIGURES = [
    "variant",
    "run_id",
    "cases",
    "pass_rate",
    "pass_low",
    "pass_high",
    "coverage",
    "cost_mean_usd",
    "latency_p50_ms",
    "latency_p95_ms",
]


def check_variants(suite: Suite, names: Sequence[str]) -> None:
    """Refuse a bad variant before any of them is paid for."""
    if len(names) < 2:
        raise InputError(
            'Comparing needs two variants or more. Give the suite some, as in variants={"a": {"model": "a"}, ...}, '
            "or vary one of the task's parameters: --vary model=a --vary model=b"
        )
    for name in names:
        task_of(suite, name)
        if isinstance(settings := suite.variants[name], Mapping):
            try:
                inspect.signature(suite.task).bind_partial(**settings)
            except TypeError as error:
                raise InputError(f'The variant "{name}" does not fit the task, which {error}.') from None


def tabulate(reports: Sequence[Report]) -> list[dict[str, Any]]:
    """Set each variant's quality, cost and latency against the first's."""
    first = reports[0]
    rows = []
    for report in reports:
        row = {name: report.to_dict()[name] for name in _FIGURES} | {"verdict": report.verdict}
        if report is not first and first.status == report.status == "complete":
            views = Views(report.store, [first.run_id, report.run_id])
            row |= views.rows("from compare_totals(?, ?)", first.run_id, report.run_id)[0]
            compared = compare_stored(report.store, first.run_id, report.run_id).to_dict()
            row["p_value"] = compared["p_value"]
            for status in ("regressed", "improved"):
                row[status] = sorted(
                    {item["category"] or "all" for item in compared["findings"] if item["status"] == status}
                )
        rows.append(row)
    return rows
