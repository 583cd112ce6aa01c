"""One run's model calls: its cache, budget, pace, and the versions that its models serve."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from backslide.calls.budget import Budget
from backslide.calls.interception import patches
from backslide.calls.pace import Pace, Paces
from backslide.calls.record import Call
from backslide.calls.scope import Scope
from backslide.calls.settings import Models, Usage

if TYPE_CHECKING:
    from backslide.calls.protocols.endpoints import Endpoint
    from backslide.calls.recordings import Recordings

_MAX_NOTES = 20


class Meter:
    """Enter it for the length of a run, and make `scope(...)` current during each sample.

    `fresh` replays only what this `run_id` recorded. `offline` sends nothing, and trusts the versions last
    seen. `share` is this worker's part of the budget and rate limits. `spent_usd` is what a resumed run had
    already paid.
    """

    def __init__(
        self,
        cache: Path,
        models: Models,
        *,
        fresh: bool = False,
        offline: bool = False,
        budget_usd: float | None = None,
        max_calls: int | None = None,
        share: float = 1.0,
        run_id: str = "",
        spent_usd: float = 0.0,
        budget: Budget | None = None,
        recordings: Recordings | None = None,
        paces: Paces | None = None,
    ) -> None:
        self.cache, self.models, self.fresh, self.offline = cache, models, fresh, offline
        self.run_id = run_id or os.urandom(8).hex()
        self.budget = budget or Budget(budget_usd, max_calls, share, spent_usd)
        self.paces = paces or Paces(models, share)
        if recordings:
            self.recordings = recordings
        self.notes: list[str] = []
        self.closed = self.rehearsal = self.sealed = False
        self.kept_in = False  # being sealed has stopped a sample from reaching out
        self.versions: dict[tuple[str, str], str | None] = {}  # by base URL and model; None: it would not say
        self.claims: dict[object, object] = {}  # what is being drawn or checked now, and by which exchange
        self.no_stream_usage: set[str] = set()  # base URLs that reject `stream_options`
        self._stopped: str | None = None
        self._bare: dict[str, bool] = {}

    def __enter__(self) -> Meter:
        patches.install()
        return self

    def __exit__(self, *error: object) -> None:
        self.closed = True
        if "recordings" in vars(self):
            self.recordings.close()

    def scope(self, inputs_hash: Callable[[], str], sample: int) -> Scope:
        return Scope(self, inputs_hash, sample)

    @property
    def stopped(self) -> str | None:
        """Why the run must end early. Once it is set, calls are refused."""
        return self._stopped or self.budget.exhausted or patches.failure

    @property
    def out_of_budget(self) -> bool:
        """Whether it was a cap on dollars or calls that stopped the run, and nothing else."""
        return self.budget.ran_out and not self._stopped

    @property
    def billed_usd(self) -> float:
        """The known spend of this meter, without `spent_usd`."""
        return self.budget.billed

    def usage_call(self, usage: Usage, not_kept: str = "the task reported it") -> Call:
        """Price what a task says that it spent, and count it against the budget."""
        from backslide.calls.prices import cost_of
        from backslide.calls.protocols.reply import Tokens

        cost = usage.cost_usd
        if cost is None:
            tokens = Tokens(
                usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.reasoning_tokens
            )
            cost = cost_of(tokens, [usage.model], self.models.prices)
        self.budget.charge_unseen(
            usage.model or "the task's model", cost, has_usage=usage.input_tokens is not None
        )
        return Call(
            model=usage.model,
            input_tokens=usage.input_tokens,
            cached_tokens=usage.cached_tokens,
            output_tokens=usage.output_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            cost_usd=cost,
            billed_usd=cost,
            not_kept=not_kept,
        )

    def recall_task(self, key: str) -> bytes | None:
        """What `record_task` kept under this key."""
        for recording in self.recordings.find(f"task:{key}"):
            if not self.fresh or recording.run_id == self.run_id:
                self.recordings.used(recording)
                return recording.content
        return None

    def record_task(self, key: str, value: bytes, input_hash: str = "") -> None:
        """A value that holds a key is not kept: a scrubbed one would be graded differently."""
        from backslide.calls.recordings import Recording
        from backslide.text.keys import scrub

        if scrub(value) == value and not self.rehearsal:
            now, name = time.time(), os.urandom(8).hex()
            about = ("", "whole task", input_hash, self.run_id, now, now, 0.0, None, False, "")
            self.recordings.add(Recording(f"task:{key}", "", name, *about, value))
            self.saw_version("", "whole task", "")

    @cached_property
    def recordings(self) -> Recordings:
        from backslide.calls.recordings import Recordings

        return Recordings(self.cache, self.note)

    def rehearse(self, *, sealed: bool) -> None:
        """Send and record nothing. `sealed` also keeps tasks from spending in ways that cannot be seen."""
        self.offline, self.rehearsal, self.sealed = True, True, sealed
        self.budget = Budget(None, None, 1.0, 0.0)
        if sealed:
            patches.guard_unseen()

    def stop(self, reason: str) -> None:
        if not self.stopped:
            self._stopped = reason

    def note(self, message: str) -> None:
        if message not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(message)

    def saw_version(self, base: str, model: str, version: str) -> None:
        """The latest live reply decides what may be replayed, also when a model changes within a run."""
        if self.versions.get((base, model)) != version:
            self.versions[base, model] = version
            self.recordings.set_version(base, model, version)

    def pace(self, origin: str) -> Pace:
        return self.paces.of(origin)

    def serves_bare_model(self, endpoint: Endpoint) -> bool:
        if endpoint.url not in self._bare:
            from backslide.calls.protocols.endpoints import serves_bare_model

            named = self.models.endpoints
            self._bare[endpoint.url] = serves_bare_model(
                endpoint, [named] if isinstance(named, str) else named
            )
        return self._bare[endpoint.url]
