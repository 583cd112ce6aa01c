"""What the cache holds, how often it is hit, and which requests keep missing it."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from backslide.baseline.snapshot import files_of
from backslide.calls.recordings import Recordings
from backslide.store.files import Store
from backslide.store.runs import StoredRun, newest_first
from backslide.store.views import Views

RECENT_RUNS = 10
_CONTEXT = 30
_LONGEST = 60

_HITS = """
    select run_id, suite, sum("calls" - failed_calls)::bigint as "calls",
        sum(replayed_calls)::bigint as replayed_calls,
        sum(replayed_calls) / nullif(sum("calls" - failed_calls), 0) as hit_rate
    from spend join runs using (run_id)
    where role <> 'version_check'
    group by run_id, suite, started_at
    order by started_at desc
"""
_NOT_KEPT = """
    select model, not_kept as reason, count(*) as "calls"
    from calls
    where not_kept is not null and run_id = ?
    group by model, not_kept
    order by "calls" desc
"""
# Requests that differ although the inputs and the earlier replies were equal. A request that was seen twice
# is left out: concurrent calls may only have changed their order.
_VARYING = """
    with requests as (
        select model, role, grader, case_id, input_hash, prompt, tools, params,
            concat(prompt_hash, tools_hash, params_hash) as request,
            string_agg(recording) over (
                partition by run_id, case_id, sample order by position
                rows between unbounded preceding and 1 preceding
            ) as replies_before
        from calls
        where role <> 'version_check' and error is null and not_kept is null and phase <> 'abandoned'
        qualify count(*) over (partition by input_hash, request) = 1
    ),
    varying as (
        select model, role, grader, min(case_id) as case_id,
            arg_min([prompt, tools, params], request) as one,
            arg_max([prompt, tools, params], request) as other
        from requests
        group by model, role, grader, input_hash, replies_before
        having count(*) > 1
    )
    select model, role, grader, count(distinct case_id) as cases, min(case_id) as case_id,
        arg_min([one, other], case_id) as pair
    from varying
    group by model, role, grader
    order by cases desc
"""


@dataclass(frozen=True)
class RunHits:
    run_id: str
    suite: str
    calls: int
    replayed_calls: int
    hit_rate: float | None


@dataclass(frozen=True)
class UnrecordedCalls:
    """Calls whose replies the cache did not keep."""

    suite: str
    model: str | None
    reason: str
    calls: int


@dataclass(frozen=True)
class VaryingRequests:
    """Requests that differ on every run, such as those with the time in their prompt."""

    suite: str
    model: str | None
    role: str
    grader: str | None
    cases: int
    case_id: str  # the example that `varies` is from
    reason: str
    part: str
    varies: list[str]


@dataclass(frozen=True)
class CacheInspection:
    path: str
    bytes: int
    recordings: int
    hit_rate: float | None
    models: list[dict[str, Any]]  # the table that `Recordings.summary` gives
    runs: list[RunHits]
    never_replayed: list[UnrecordedCalls | VaryingRequests]


def inspect_cache(store: Store) -> CacheInspection:
    """Measure the cache and the recent runs' hits, and explain the misses of each suite's newest run."""
    with closing(Recordings(store.cache)) as recordings:
        models = recordings.summary()
    runs = list(islice(newest_first(store), RECENT_RUNS))
    hits = [RunHits(**row) for row in Views(store, [run.run_id for run in runs]).rows(_HITS)]
    calls = sum(run.calls for run in hits)
    newest = {run.suite: run for run in reversed(runs)}
    return CacheInspection(
        path=os.fspath(store.cache),
        bytes=recordings.size(),
        recordings=sum(model["recordings"] for model in models),
        hit_rate=sum(run.replayed_calls for run in hits) / calls if calls else None,
        models=models,
        runs=hits,
        never_replayed=[found for run in newest.values() for found in _misses(store, run, runs)],
    )


def prune_cache(store: Store, unused_days: float) -> int:
    """Returns how many recordings were removed."""
    with closing(Recordings(store.cache)) as recordings:
        return recordings.prune(unused_days)


def _misses(
    store: Store, run: StoredRun, runs: list[StoredRun]
) -> Iterator[UnrecordedCalls | VaryingRequests]:
    """Say why a run's calls never replay. It is compared only with runs of the same code."""

    def code(other: StoredRun) -> object:
        identity = other.suite, other.variant, other.task_hash, other.graders_hash
        return identity, files_of(Views(store, [other.run_id]), other.run_id)

    wanted = code(run)
    views = Views(store, [other.run_id for other in runs if code(other) == wanted])
    yield from (UnrecordedCalls(run.suite, **row) for row in views.rows(_NOT_KEPT, run.run_id))
    for row in views.rows(_VARYING):
        parts = zip(("prompt", "tools", "parameters"), *row.pop("pair"), strict=True)
        part, one, other = next((each for each in parts if each[1] != each[2]), ("attachment", "", ""))
        reason = f"the {part} changed, though the code and the case did not"
        varies = _varying_part(one or "", other or "")
        yield VaryingRequests(run.suite, **row, reason=reason, part=part, varies=varies)


def _varying_part(one: str, other: str) -> list[str]:
    """The first words in which two texts differ, each in «» after a little of what comes before."""
    start = len(os.path.commonprefix([one, other]))  # noqa: RUF071
    end = len(os.path.commonprefix([one[start:][::-1], other[start:][::-1]]))  # noqa: RUF071
    before = re.sub(r'[^\s"]*$', "", one[max(0, start - _LONGEST) : start])
    start = max(0, start - _LONGEST) + len(before)
    shown = []
    for text in (one, other):
        rest_of_word = re.split(r'[\s"\\]', text[len(text) - end :][:_LONGEST])[0]
        words = text[start : len(text) - end] + rest_of_word
        shown.append(f"{before[-_CONTEXT:]}«{words[:_LONGEST]}{'…' * (len(words) > _LONGEST)}»")
    return shown
