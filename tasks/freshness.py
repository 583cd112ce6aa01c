"""Keeps a run from resting on recordings that no longer say what the model does.

Many providers only echo the model's name, so a swapped model cannot be told by its version. Before a run
replays such a model, a spot check draws a few samples live. And once a model has been seen to change, what
is recorded from then on is not replayed by other runs until a run passes or is accepted: it may be a bad hour.
For the same reason, a blocked run's replies are spot-checked before a later run replays them.
"""

import time
from typing import TYPE_CHECKING

from backslide.options import Mode
from backslide.states import Trigger, Verdict
from backslide.tasks.run import Run
from backslide.tasks.sample.sampler import Sampler
from backslide.tasks.sample.sinks import StoreSink
from backslide.text.phrases import plural

if TYPE_CHECKING:
    from backslide.calls.meter import Meter
    from backslide.calls.recordings import ModelVersion
    from backslide.tasks.spot_check import SpotCheck

#: A blocked run's replies are spot-checked only after this long. A provider's fault would not be over sooner.
RECHECK_AFTER_S = 600.0
_MEMOIZED = "the task answers from a cache of its own, which keeps a spot check from reaching the model"
ON_ALARM = (
    "The model had changed its behaviour before this run, and no run had passed or been accepted since. "
    "So the replies recorded after that change were not replayed."
)


def must_check(run: Run, sampler: Sampler) -> bool:
    """Bring the suite's alarm up to date, and say whether the run needs a spot check."""
    if not _has_cache(run):
        return False
    meter, suite = sampler.meter, run.suite.name
    recordings = meter.recordings
    untrusted = recordings.untrusted_runs(suite)
    if untrusted and run.baseline and run.options.gating.baseline is None:
        if accepted := untrusted.intersection([run.baseline.run_id, *run.baseline.cases["run_id"].unique()]):
            recordings.end_distrust(suite, accepted)
        elif recordings.has_alarm(suite):
            run.notes.append(ON_ALARM)
    if recordings.has_alarm(suite):
        recordings.distrust(run.run_id, suite, alarm=False)
    if run.baseline and run.baseline.run_id in recordings.blocked_runs(suite, time.time()):
        recordings.forget_blocked(suite)
    copies_results = run.options.mode in (Mode.RETRY, Mode.EXTEND)
    return not (meter.fresh or copies_results) and bool(
        unconfirmed_models(meter) or _blocked_runs(run, meter)
    )


def check_recordings(run: Run, sampler: Sampler) -> None:
    """Make the spot checks that are due. The run draws anew whatever they find to be out of date."""
    _check_blocked_runs(run, sampler)
    _check_unconfirmed_models(run, sampler)


def _check_blocked_runs(run: Run, sampler: Sampler) -> None:
    from backslide.tasks.spot_check import SpotCheck

    meter = sampler.meter
    if meter.offline or run.continued or not (blocked := _blocked_runs(run, meter)):
        return
    recordings, unconfirmed = meter.recordings, unconfirmed_models(meter)
    models = [model for model in recordings.versions() if model.base and model not in unconfirmed]
    check = SpotCheck(run, meter, models, sampler.host, recordings.made_by(blocked))
    if check.ages and (change := _find_change(check, run, sampler) or (check.memoized and _MEMOIZED)):
        for run_id in blocked:
            recordings.distrust(run_id, run.suite.name, alarm=False)
        meter.untrusted |= blocked
        run.notes.append(f"The replies that blocked an earlier run were drawn anew, since {change}.")


def _check_unconfirmed_models(run: Run, sampler: Sampler) -> None:
    from backslide.tasks.spot_check import SpotCheck

    meter, began = sampler.meter, time.time()
    check = SpotCheck(run, meter, unconfirmed_models(meter), sampler.host)
    if not check.ages:
        return
    about = f"{check.names} does not confirm its version. Its recordings are up to {_age(check.oldest)} old"
    if meter.offline:
        run.notes.append(f"{about}, and were not checked, as the run is offline.")
        return
    if change := _find_change(check, run, sampler):
        raise_alarm(run, meter, check.models, began)
        run.notes.append(
            f"{about}, and the model has changed: {change}. Its calls were all drawn anew. "
            "If that is a passing fault of the provider's, run again later: these replies will not be replayed."
        )
        if run.continued:
            meter.stop(f"{check.names} has changed since this run began: {change}. Start a new run.")
    elif check.memoized:
        _retire(run, meter, check.models, began)
        run.notes.append(f"{about}. Its calls were drawn anew, since {_MEMOIZED}.")
    elif check.compared:
        run.notes.append(f"{about}. {plural(check.compared, 'sample')} drawn live agreed with them.")
    elif check.drawn:
        meter.stop(
            f"{about}, and the live samples that should confirm them failed ({check.error}). "
            "Add --resume later, or --offline to trust the recordings."
        )


def _find_change(check: "SpotCheck", run: Run, sampler: Sampler) -> str | None:
    """Run the check, and put its calls on the run's bill."""
    billed = sampler.meter.billed_usd
    try:
        return check.find_change()
    finally:
        if isinstance(sampler.sink, StoreSink):
            sampler.sink.abandoned += check.bill()
        if run.options.execution.dask:  # The workers' budget starts from this figure.
            run.spent_usd += sampler.meter.billed_usd - billed


def _blocked_runs(run: Run, meter: "Meter") -> set[str]:
    if not run.options.gating.compare:
        return set()
    return meter.recordings.blocked_runs(run.suite.name, time.time() - RECHECK_AFTER_S)


def raise_alarm(run: Run, meter: "Meter", models: "list[ModelVersion]", before: float) -> None:
    """Retire the suite's recordings of models that have changed, and distrust those that replace them."""
    _retire(run, meter, models, before)
    meter.recordings.distrust(run.run_id, run.suite.name, alarm=True)


def _retire(run: Run, meter: "Meter", models: "list[ModelVersion]", before: float) -> None:
    hashes = [run.dataset.input_hash(row) for row in range(len(run.dataset))]
    for model in models:
        meter.stale.add((model.base, model.model))  # in case the cache cannot be written
        meter.recordings.retire(drawn_before=before, input_hashes=hashes, model=model)


def settle_trust(run: Run, sampler: Sampler, verdict: Verdict) -> None:
    """After a gated run: a pass of the whole suite ends an alarm.

    A run that replaced good recordings and then regressed is distrusted, even though no canary fired.
    """
    if not run.options.gating.compare or not _has_cache(run):
        return
    recordings, suite = sampler.meter.recordings, run.suite.name
    replaces = sampler.meter.fresh or run.options.trigger != Trigger.MANUAL
    whole = not (run.options.selection.partial or run.source or run.options.variant)
    if verdict == Verdict.REGRESSION and replaces:
        recordings.distrust(run.run_id, suite, alarm=False)
    elif verdict == Verdict.REGRESSION:
        recordings.note_blocked(run.run_id, suite)
    elif verdict == Verdict.PASS and whole:
        recordings.forget_blocked(suite)
        if recordings.untrusted_runs(suite):
            recordings.end_distrust(suite, [run.run_id])


def unconfirmed_models(meter: "Meter") -> "list[ModelVersion]":
    """The models in the cache whose version, as last seen, would not show a swap."""
    from backslide.calls.served import is_confirmed

    known = meter.recordings.versions()
    return [seen for seen in known if seen.base and not is_confirmed(seen.model, seen.version)]


def _has_cache(run: Run) -> bool:
    return any(run.store.cache.glob("recordings-*"))


def _age(drawn_at: float) -> str:
    seconds = max(0.0, time.time() - drawn_at)
    for size, unit in ((86_400, "day"), (3600, "hour")):
        if seconds >= 2 * size:
            return plural(round(seconds / size), unit)
    return plural(max(1, round(seconds / 60)), "minute")
