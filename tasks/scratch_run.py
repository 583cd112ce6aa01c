"""Run a few cases on the store's recordings without storing a run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from backslide.options import Options
from backslide.store.files import Store, new_id
from backslide.suite import Suite
from backslide.tasks.run import Run
from backslide.tasks.sample.sampler import Sampler, sample_shard
from backslide.tasks.sample.sinks import StoreSink
from backslide.tasks.stage import prepare


@contextmanager
def scratch_run(suite: Suite, options: Options, store: Store) -> Iterator[Run]:
    """Draw a run into a temporary store that shares this one's cache. Its `views` last as long as the block."""
    with tempfile.TemporaryDirectory(prefix="backslide-scratch-") as folder:
        scratch = Store(folder, create=True)
        scratch.cache = store.cache
        run = prepare(suite, options, scratch, new_id())
        with Sampler(run, StoreSink(run)) as sampler:
            for shard in run.shards():
                sample_shard(shard, sampler)
        yield run
