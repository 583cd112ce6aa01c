"""A run's figures and verdict, read from the SQL views. Every report format starts from `to_dict`."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson

from backslide.baseline.snapshot import Snapshot, snapshot_of
from backslide.errors import InputError
from backslide.store.files import Store
from backslide.store.runs import StoredRun, describe
from backslide.store.views import Views

if TYPE_CHECKING:
    import polars as pl

EXIT_CODES = {"pass": 0, "regression": 1, "inconclusive": 3}
_PAIRED = ("baseline_rate", "paired_rate", "paired_cases", "p_value", "deciding_drop", "deciding_p")
_RUN = ("run_id", "suite", "suite_file", "status", "trigger", "variant", "git_commit", "git_dirty", "is_full")
_UNFINISHED = {"kind": "unfinished", "status": "undecided", "message": "The run did not finish."}

_METRICS = (
    "select * exclude (run_id) from run_metrics",
    "select * exclude (run_id) from category_metrics order by category",
)
_LISTS = {
    "checks": "select * exclude (run_id) from grader_metrics order by grader",
    "known_failures": "select case_id, category, pass_rate from known_failures order by case_id",
    "spend": "select * exclude (run_id) from spend order by role <> 'task', role",
}
_EXTRA = """
    select
        (select count(*) from raw.results where phase = 'second_look') as second_look_samples,
        (select arg_max(notes, ended_at) from raw.ends) as notes
"""
_UNPAIRED = "select case_id, category, pairing from unpaired_cases order by pairing, case_id"
_HOLDOUT = "select * exclude (run_id, baseline_run_id) from holdout_gap"
_FLIPS = """
    with failures as (
        select case_id,
            arg_min(coalesce(error, failed.grader || coalesce(': ' || failed.reason, ' failed')), sample)[:500] as why
        from (
            select case_id, sample, error, list_filter(grades, lambda grade: not grade.passed)[1] as failed
            from raw.results
            where phase = 'first' and outcome in ('fail', 'task_error')
        )
        group by case_id
    )
    select case_id, category, baseline_rate, pass_rate, case when pass_rate < baseline_rate then why end as reason
    from flips left join failures using (case_id)
    order by pass_rate - baseline_rate, category, case_id
"""
_ERRORS = """
    select outcome, message, count(*) as "samples", min(case_id) as case_id
    from (
        select case_id, outcome,
            coalesce(error, list_filter(grades, lambda grade: grade.error is not null)[1].error,
                'No check applied to the case.')[:500] as message
        from raw.results
        where phase = 'first' and outcome not in ('pass', 'fail') and not holdout
    )
    group by outcome, message
    order by count(*) desc, message
    limit 10
"""


class Report:
    """One run, and one comparison of it: by default the run's own."""

    def __init__(self, store: Store, run_id: str, comparison_id: str | None = None) -> None:
        self.store, self.run_id, self._comparison_id = store, run_id, comparison_id

    @cached_property
    def views(self) -> Views:
        """The views, showing this run and this comparison alone."""
        query = "select coalesce(arg_max(comparison_id, compared_at), 'none') from raw.comparisons where own"
        chosen = self._comparison_id or Views(self.store, [self.run_id]).column(query)[0]
        return Views(self.store, [self.run_id], chosen)

    @property
    def verdict(self) -> str:
        """pass, regression or inconclusive."""
        return str(self._comparison.get("verdict", "inconclusive"))

    @property
    def status(self) -> str:
        return str(self._run.status)

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    @property
    def billed_usd(self) -> float:
        """The part of the run's bill that is known."""
        return float(self.views.column("select coalesce(sum(known_billed_usd), 0) from spend")[0])

    def to_dict(self) -> dict[str, Any]:
        return self._summary

    def frame(self, view: str = "samples") -> pl.DataFrame:
        """This run's rows of any view."""
        if not view.isidentifier() or not self.views.has(view):
            raise InputError(f'There is no view "{view}". See docs/sql.md for those there are.')
        return self.views.frame(f"from {view}")

    def snapshot(self) -> Snapshot:
        return snapshot_of(self.views, self.run_id)

    def markdown(self) -> str:
        from backslide.reports.markdown import render

        return render(self)

    def _repr_html_(self) -> str:
        from backslide.reports.notebook import render

        return render(self)

    def __str__(self) -> str:
        from backslide.reports.terminal import plain_text

        return plain_text(self)

    def __repr__(self) -> str:
        return f"<Report {self.run_id}: {self.verdict}>"

    @cached_property
    def _run(self) -> StoredRun:
        return describe(self.views, self.run_id)

    @cached_property
    def _comparison(self) -> dict[str, Any]:
        query = "select baseline_run_id, verdict, sensitivity, details, answers from raw.comparisons"
        return next(iter(self.views.rows(query)), {})

    @cached_property
    def _summary(self) -> dict[str, Any]:
        rows = self.views.rows
        # Planning is most of a small query's time and takes one core, so two go at once.
        with ThreadPoolExecutor(1) as beside:
            metrics = beside.map(rows, _METRICS)
            run, comparison = self._run, self._comparison
            found = {name: rows(query) for name, query in _LISTS.items()}
            [extra] = rows(_EXTRA)
            compared = comparison.get("baseline_run_id") is not None
            paired = {row["category"]: row for row in rows("from paired_changes")} if compared else {}
            [total], categories = metrics
        details = orjson.loads(comparison.get("details", "{}"))
        changes, findings = details.get("changes", []), comparison.get("answers", [_UNFINISHED])
        blocked = {finding.get("category") for finding in findings if finding["status"] == "regressed"}
        for row in (total, *categories):
            row |= {name: paired.get(row.get("category"), {}).get(name) for name in _PAIRED}
        for row in categories:
            row["regressed"] = row["category"] in blocked
            row["status"] = paired.get(row["category"], {}).get("status")
        errored = any(total[name] for name in ("task_errors", "provider_errors", "grader_errors", "ungraded"))
        return {
            **{name: getattr(run, name) for name in _RUN},
            "verdict": self.verdict,
            "baseline_run_id": comparison.get("baseline_run_id"),
            "started_at": run.started_at.isoformat(timespec="seconds") + "Z",
            "samples_per_case": run.samples_per_case,
            "direct": run.options.execution.direct,
            **total,
            "second_look_samples": extra["second_look_samples"],
            "categories": categories,
            "findings": [finding for finding in findings if finding["status"] != "ok"],
            "flips": rows(_FLIPS) if any(row["worse"] or row["better"] for row in paired.values()) else [],
            "unpaired": rows(_UNPAIRED) if any(change["kind"] == "cases" for change in changes) else [],
            "holdout": next(iter(rows(_HOLDOUT)), None) if run.with_holdout else None,
            "errors": [row for row in rows(_ERRORS) if row["message"] != run.message] if errored else [],
            **found,
            "changes": changes,
            "judges": details.get("judges", []),
            "sensitivity": comparison.get("sensitivity"),
            "notes": extra["notes"] or [],
        }
