"""Run a few cases on the store's recordings without storing a run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from backslide.options import Options
from backslide.store.files import Store, new_id
from backslide.suite import Suite
from backslide.tasks.run import Run
from backslide.tasks.sample.sampler import Sampler
from backslide.tasks.stage import prepare


@contextmanager
def rehearsal(suite: Suite, options: Options, store: Store) -> Iterator[Run]:
    """Yields the sampled run, whose `views` last as long as the block."""
    with tempfile.TemporaryDirectory(prefix="backslide-rehearsal-") as folder:
        scratch = Store(folder, create=True)
        scratch.cache = store.cache
        run = prepare(suite, options, scratch, new_id())
        with Sampler(run) as sampler:
            for shard in run.shards():
                sampler.draw_shard(shard)
        yield run
