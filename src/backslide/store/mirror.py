"""Keeping a bucket's local mirror current. Stored files never change, so their names are enough to go by."""

import glob
from collections.abc import Iterable, Sequence
from pathlib import Path

from filelock import FileLock

from backslide.store.bucket import Bucket
from backslide.store.packs import Packs, pack_of, published

_TRIES = 5
_MANY_RUNS = 20  # For more, one listing of all runs is quicker than one of each.


def fetch(bucket: Bucket, root: Path, run_ids: Sequence[str] | None, *, packed_rows: bool = True) -> None:
    """Make the mirror equal to the bucket, for these runs or for all."""
    with FileLock(root / "journals" / "mirror.lock"):
        for tries_left in reversed(range(_TRIES)):
            try:
                return _fetch(bucket, root, run_ids, packed_rows)
            except FileNotFoundError:  # A compaction removed it after it was listed.
                if not tries_left:
                    raise


def _fetch(bucket: Bucket, root: Path, run_ids: Sequence[str] | None, packed_rows: bool) -> None:
    """Rows move from runs to packs, so packs are listed last. Files reach the bucket before the mirror."""
    wanted = None if run_ids is None else set(run_ids)
    folders = ["*"] if wanted is None else map(glob.escape, wanted)
    here = {path for folder in folders for path in root.glob(f"runs/{folder}/*.parquet") if _of_a_run(path)}
    here |= {path for path in root.glob("packs/*.parquet") if _of_a_pack(path)}
    starts = ["runs/"] if wanted is None or len(wanted) > _MANY_RUNS else [f"runs/{run}/" for run in wanted]
    loose = {
        path
        for start in starts
        for path in bucket.files(start)
        if _of_a_run(path) and (wanted is None or path.parent.name in wanted)
    }
    packed = set(filter(_of_a_pack, bucket.files("packs/")))
    bucket.download((loose | _lists(packed)) - here)
    gone = here - loose - packed
    _drop(_lists(gone))
    if packed_rows and (ids := published(root)):
        bucket.download(set(Packs(root, ids).files(run_ids)) - here)
    _drop(gone)


def _of_a_run(path: Path) -> bool:
    return path.suffix == ".parquet" and path.parent.name[0].isdigit()


def _of_a_pack(path: Path) -> bool:
    return path.suffix == ".parquet" and path.stem.rpartition("-")[2].isdigit() and pack_of(path) > 0


def _lists(paths: Iterable[Path]) -> set[Path]:
    return {path for path in paths if path.name.startswith("parts-")}


def _drop(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
