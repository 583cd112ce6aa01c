"""Counting looks at the hold-out."""

from backslide.store.files import Store, now
from backslide.store.views import Views


def record_holdout_look(store: Store, run_id: str, case_id: str | None) -> int:
    """Record that someone saw the hold-out, and give the count so far. An SQL query names no case."""
    store.write(run_id, "peeks", [{"case_id": case_id, "peeked_at": now()}])
    return int(Views(store).column("select count(*) from raw.peeks")[0])
