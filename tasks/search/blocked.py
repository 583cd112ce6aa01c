"""The blocked run that a search starts from."""

from backslide.states import Verdict
from backslide.store.files import Store
from backslide.store.runs import StoredRun, newest_first


def latest_blocked(store: Store, suite: str, run_id: str | None = None) -> StoredRun | None:
    """The suite's newest blocked run, or the one with this id. A variant's run does not count."""
    runs = (run for run in newest_first(store, suite) if run_id in (None, run.run_id))
    return next((run for run in runs if run.verdict == Verdict.REGRESSION and not run.variant), None)
