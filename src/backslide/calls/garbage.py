"""Frees the bodies of finished requests.

HTTP clients keep each request in a reference cycle, which only Python's collector frees. That counts objects and
not bytes, so the few large requests of a long agent would pile up by the hundred megabytes.
"""

import gc

_BYTES_BETWEEN_COLLECTIONS = 4_000_000


class Garbage:
    """Runs the collector by the bytes sent. Threads may race on the counts, which only shifts a collection."""

    def __init__(self) -> None:
        self._bytes = self._collections = 0

    def add(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _BYTES_BETWEEN_COLLECTIONS and gc.isenabled():
            self._bytes, self._collections = 0, self._collections + 1
            # Requests in flight outlive a collection and grow older, but looking at older objects is slow.
            gc.collect(2 if self._collections % 32 == 0 else 1 if self._collections % 4 == 0 else 0)
