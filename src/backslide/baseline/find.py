"""From what a user names to a snapshot."""

from pathlib import Path

from backslide.baseline.file import read_snapshot
from backslide.baseline.snapshot import Snapshot, snapshot_of
from backslide.errors import InputError
from backslide.states import RunStatus
from backslide.store.files import Store
from backslide.store.runs import StoredRun, describe, find_run
from backslide.store.views import Views


def find_snapshot(store: Store, name: str, suite: str | None = None) -> Snapshot:
    """`name` is a baseline file or a complete run."""
    if Path(name).is_file():
        return read_snapshot(Path(name))
    if Path(name).suffix or "/" in name:
        raise InputError(f"There is no baseline file at {name}. Correct the path, or name a run.")
    run_id = find_run(store, name, suite)
    views = Views(store, [run_id])
    require_complete(describe(views, run_id))
    return snapshot_of(views, run_id)


def require_complete(run: StoredRun) -> None:
    if run.status != RunStatus.COMPLETE:
        raise InputError(
            f"Run {run.run_id} is {run.status}, so it cannot be a baseline. Finish it with --resume."
        )
