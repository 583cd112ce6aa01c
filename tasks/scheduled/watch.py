"""The watcher's steps: which models a suite calls, what they serve now, and whether that is news."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from filelock import Timeout

from backslide.calls.protocols.endpoints import endpoint_of, serves_bare_model
from backslide.calls.versions import Served, check_version
from backslide.options import UNGATED, Options, Selection
from backslide.store.files import Store
from backslide.store.runs import complete_runs
from backslide.store.views import Views
from backslide.suite import Suite
from backslide.tasks.sample.trial import rehearsal
from backslide.tasks.scheduled.state import ledger, turn

REMEMBER_S = 7 * 86_400  # A version served this recently is no news: the provider is flipping.
GRACE_S = 120  # An event whose run has not begun by then was lost.
MOST_ANNOUNCEMENTS = 3  # A run that dies every time must not spend without end.
_RUNS_SEARCHED = 200

_MODELS = """
    select endpoint, model, min(params) as params, bool_or(role = 'judge') as judge,
        first(case_id order by error is not null, sample, case_id) as case_id,
        coalesce(list(distinct coalesce(served_model, model)) filter (error is null), []) as versions
    from raw.calls
    where role <> 'version_check' and endpoint is not null and model is not null
    group by endpoint, model
    order by endpoint, model
"""


@dataclass(frozen=True, slots=True)
class Model:
    """A model as a stored run called it, with one case that did so and the versions then served."""

    endpoint: str
    model: str
    params: str | None
    judge: bool
    case_id: str
    versions: list[str]

    @property
    def key(self) -> str:
        return f"{self.model} at {self.endpoint}"


def find_models(suite: Suite, store: Store) -> list[Model] | None:
    """Those of the last full run, or else of the last run that finished. None if there is no such run."""
    finished = []
    for run in islice(complete_runs(store, suite.name), _RUNS_SEARCHED):
        finished.append(run.run_id)
        if run.is_full:
            return models_of(Views(store, finished[-1:]))
    return models_of(Views(store, finished)) if finished else None


def models_of(views: Views) -> list[Model]:
    return [Model(**row) for row in views.rows(_MODELS)]


def can_check(model: Model, suite: Suite) -> bool:
    """An endpoint that may be an application is never sent a request of ours."""
    endpoint, named = endpoint_of(model.endpoint), suite.models.endpoints
    named = [named] if isinstance(named, str) else named
    return endpoint is not None and (model.judge or serves_bare_model(endpoint, named))


def check_model(model: Model, suite: Suite, store: Store) -> Served:
    """Ask for the version. Where only the application knows how to sign in, it asks, in one sample."""
    served = check_version(model.endpoint, model.model, model.params, suite.models)
    if served.status != "refused":
        return served
    options = Options(selection=Selection(ids=(model.case_id,), holdout=True), samples=1, gating=UNGATED)
    with rehearsal(suite, options, store) as run:
        seen = [other.versions for other in models_of(run.views) if other.key == model.key and other.versions]
    return Served("ok", seen[0][0], None, served.call) if seen else served


def note_versions(
    store: Store, suite_name: str, checks: Sequence[tuple[Model, Served]], now: float | None = None
) -> list[dict[str, Any]]:
    """Remember what is served, and give the changes that are to be announced now.

    A change is kept until a run has dealt with it, so that a lost event or a restart loses no run.
    """
    now = now or time.time()
    with ledger(store, suite_name) as entries:
        news = []
        for model, served in checks:
            seen = entries.setdefault("versions", {}).setdefault(
                model.key, dict.fromkeys(model.versions, now)
            )
            if served.version is None:
                continue
            last = max(seen, key=seen.get, default=served.version)
            if served.version != last and now - seen.get(served.version, 0) > REMEMBER_S:
                news.append({"model": model.model, "from": last, "to": served.version})
            seen[served.version] = now
        pending: dict[str, Any] = entries.setdefault("pending", {})
        due = [] if _running(store, suite_name) else _lost(pending, now)
        if news:
            due.append(os.urandom(8).hex())
            pending[due[-1]] = {"models": news, "announcements": 0}
        for change in due:
            pending[change] |= {"announced_at": now, "announcements": pending[change]["announcements"] + 1}
        return [{"change": change, "models": pending[change]["models"]} for change in due]


def was_handled(store: Store, suite_name: str, change: str) -> bool:
    with ledger(store, suite_name) as entries:
        return change in entries.get("handled", [])


def mark_handled(store: Store, suite_name: str, change: str) -> None:
    with ledger(store, suite_name) as entries:
        entries.get("pending", {}).pop(change, None)
        entries["handled"] = [*entries.get("handled", []), change][-1000:]


def _lost(pending: Mapping[str, Any], now: float) -> list[str]:
    return [
        change
        for change, state in pending.items()
        if now - state["announced_at"] > GRACE_S and state["announcements"] < MOST_ANNOUNCEMENTS
    ]


def _running(store: Store, suite_name: str) -> bool:
    try:
        with turn(store, suite_name).acquire(blocking=False):
            return False
    except Timeout:
        return True
