"""What the cache holds, how often it is hit, and which requests keep missing it."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from backslide.calls.recordings import Recordings
from backslide.store.files import Store
from backslide.store.runs import StoredRun, newest_first
from backslide.store.views import Views
from backslide.tasks.varying import VaryingRequests, varying_requests

RECENT_RUNS = 10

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
    """Say why a run's calls never replay."""
    for row in Views(store, [run.run_id]).rows(_NOT_KEPT, run.run_id):
        yield UnrecordedCalls(run.suite, **row)
    yield from varying_requests(store, run, runs)
