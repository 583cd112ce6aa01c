"""Filtering and searching a frame of cases, as case_list.js asks for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import polars as pl

from backslide.reports.baseline_text import case_fields
from backslide.store.views import Views, quote
from backslide.viewer.web import Ask

PAGE = 25
_MOST_TERMS = 12
# Instructions are left out, since every case has them.
_IN_SAMPLES = """
    select case_id, {tests}
    from (
        select case_id, lower(concat_ws(' ',
            output, error,
            list_reduce([concat_ws(' ', one.reason, one.error) for one in grades], lambda a, b: a || ' ' || b, ''),
            case when len(calls) > 0 then array_to_string(flatten([
                [concat_ws(' ', one.reply, one.tool_calls, one.error) for one in calls],
                [one ->> 'content' for one in texts if (one ->> 'role') <> 'system']
            ]), ' ') end,
            case when len(steps) > 0 then
                array_to_string([concat_ws(' ', one.text, one.name, one.arguments) for one in steps], ' ')
            end
        )) as words
        from raw.results
        where phase <> 'probe' and not holdout
    )
    group by case_id
"""


@dataclass(frozen=True, slots=True)
class FoundCases:
    counts: dict[str, int]  # for each filter, among the cases that match the rest
    total: int
    cases: list[dict[str, Any]]  # without their samples


def terms_of(search: str) -> list[str]:
    """A search's lower-case terms: its words, and its phrases in quotes."""
    return [phrase or word for phrase, word in re.findall(r'"([^"]+)"|([^\s"]+)', search.lower())][
        :_MOST_TERMS
    ]


def find_cases(ask: Ask, cases: pl.DataFrame, filters: Mapping[str, pl.Expr], views: Views) -> FoundCases:
    """The page of `cases` that a request asks for. The search also looks through the samples in `views`."""
    found = cases
    if category := ask.text("category", ""):
        found = found.filter(category=category)
    if (check := ask.text("check", "")) and "failed_checks" in cases.columns:
        found = found.filter(pl.col("failed_checks").list.contains(check))
    if terms := terms_of(ask.text("q", "")):
        found = _holding(found, terms, views)
    counts = {name: found.filter(test).height for name, test in filters.items()}
    shown = found.filter(filters.get(ask.text("show", "all"), filters["all"])).slice(
        ask.number("offset", 0), PAGE
    )
    return FoundCases(counts, cases.height, [_heading(row) for row in shown.iter_rows(named=True)])


def choices(cases: pl.DataFrame, filters: Mapping[str, pl.Expr]) -> dict[str, list[str]]:
    """What the list's controls offer."""
    checks = (
        cases["failed_checks"].explode().drop_nulls() if "failed_checks" in cases.columns else pl.Series()
    )
    return {
        "filters": [
            name for name, test in filters.items() if name in ("all", "noted") or cases.filter(test).height
        ],
        "categories": sorted(cases["category"].unique()),
        "checks": sorted(checks.unique()),
    }


def _holding(cases: pl.DataFrame, terms: list[str], views: Views) -> pl.DataFrame:
    """The cases that hold each term somewhere."""
    terms = [term.replace("\0", "\ufffd") for term in terms]
    joined = cases.join(_in_samples(views, tuple(terms)), on="case_id", how="left", maintain_order="left")
    own = pl.concat_str(
        "case_id", "category", "inputs", "expect", "metadata", separator=" "
    ).str.to_lowercase()
    # A case's own fields are JSON, in which a quote or a backslash is escaped.
    return joined.filter(
        own.str.contains(term.replace("\\", "\\\\"), literal=True) | pl.col(f"term_{n}").fill_null(False)
        for n, term in enumerate(terms)
    )


@lru_cache(4)
def _in_samples(views: Views, terms: tuple[str, ...]) -> pl.DataFrame:
    tests = ", ".join(f"bool_or(contains(words, {quote(term)})) as term_{n}" for n, term in enumerate(terms))
    return views.frame(_IN_SAMPLES.format(tests=tests))


def _heading(row: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": row["case_id"],
        "category": row["category"],
        "inputs": [(name, value[:200]) for name, value in case_fields(row["inputs"]).items()],
        "rate": row.get("pass_rate"),
        "was": row.get("baseline_rate"),
        "rates": row.get("rates"),
        "firmness": row.get("firmness"),
    }
