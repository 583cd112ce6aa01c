"""Everything unattended on one machine: a Prefect server, the deployments, and a runner for them."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any
from uuid import UUID

from filelock import FileLock, Timeout

from backslide.atomic import write_text
from backslide.errors import InputError
from backslide.flows.deployments import ScheduledSuite, deployments
from backslide.flows.runtime.connection import (
    SERVE_PID,
    address_file,
    configured_url,
    environment,
    prefect_api,
    wait_for,
)
from backslide.flows.runtime.local_server import local_server
from backslide.store.files import Store
from backslide.tasks.scheduled.notify import load_blocks
from backslide.text.json import to_text

if TYPE_CHECKING:
    from prefect.deployments.runner import RunnerDeployment

_POLL_S = 2
_CHECK_LIMIT_S = 1800  # A check that hangs is left behind after this, so that the next one starts.


def serve(
    jobs: Mapping[str, ScheduledSuite],
    store: Store,
    *,
    cron: str,
    watch_every: float,
    port: int = 0,
    ready: Callable[[dict[str, Any]], None],
) -> None:
    """Serve each suite, by name, until SIGINT or SIGTERM. `ready` is told where everything is."""
    with ExitStack() as stack:
        # The flows print their own few lines. Prefect's log of them is in its UI.
        stack.enter_context(environment(PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL"))
        stack.enter_context(environment(**{SERVE_PID: str(os.getpid())}))
        url = configured_url()
        pairs = [_deployments(job, name, cron) for name, job in jobs.items()]
        place = {"api_url": url} if url else stack.enter_context(_own_server(store, port))
        stack.enter_context(prefect_api(store.root))
        channels = [name for job in jobs.values() for name in load_blocks(job.notify)]
        place |= {"deployments": [one.full_name for pair in pairs for one in pair]}
        asyncio.run(_run(pairs, watch_every, lambda: ready(place | {"notify": sorted(set(channels))})))


@contextmanager
def _own_server(store: Store, port: int) -> Iterator[dict[str, Any]]:
    file = address_file(store.root)
    home = store.own_folder(file.parent.name)
    home.chmod(0o700)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home / "serve.lock", blocking=False))
        except Timeout:
            raise InputError(
                f"`backslide serve` is already running on {store.root}. "
                "Stop it and name all the suites in one command, or use another --store."
            ) from None
        address = stack.enter_context(
            local_server(home, port=port, auth=os.getenv("PREFECT_API_AUTH_STRING"))
        )
        wait_for(address)
        write_text(file, to_text(asdict(address)))
        stack.callback(file.unlink, missing_ok=True)
        yield {"api_url": address.url, "address_file": str(file)}


def _deployments(
    job: ScheduledSuite, suite_name: str, cron: str
) -> "tuple[RunnerDeployment, RunnerDeployment]":
    """The watcher is paced from here and not by a schedule, whose runs would pile up at a short interval."""
    from prefect.deployments.runner import RunnerDeployment
    from prefect.schedules import Cron
    from pydantic import ValidationError

    nightly, watch = deployments(job, suite_name, cron)
    try:
        nightly["schedules"] = [Cron(cron, timezone=nightly["schedules"][0]["timezone"])]
        watch["schedules"] = []
        return RunnerDeployment.from_entrypoint(**nightly), RunnerDeployment.from_entrypoint(**watch)
    except ValidationError:
        raise
    except ValueError:
        raise InputError(
            f'--cron "{cron}" is not a cron schedule. "0 3 * * *" is 03:00 UTC each day.'
        ) from None


async def _run(
    pairs: "list[tuple[RunnerDeployment, RunnerDeployment]]", watch_every: float, ready: Callable[[], None]
) -> None:
    from prefect.runner import Runner

    runner = Runner("backslide", query_seconds=_POLL_S, limit=2 * len(pairs) + 3)
    watchers = []
    for nightly, watch in pairs:
        await runner.aadd_deployment(nightly)
        watchers.append(await runner.aadd_deployment(watch))
    running = asyncio.create_task(runner.start())
    while not (runner.started or running.done()):
        await asyncio.sleep(0.05)
    signal.signal(signal.SIGINT, runner.handle_sigterm)  # It has taken SIGTERM itself.
    watching = [asyncio.create_task(_keep_watch(watcher, watch_every)) for watcher in watchers]
    try:
        if not running.done():
            ready()
        await running
    finally:
        for task in watching:
            task.cancel()


async def _keep_watch(deployment: UUID, every: float) -> None:
    from httpx import HTTPError
    from prefect.deployments import arun_deployment
    from prefect.exceptions import PrefectException

    while True:
        began = time.monotonic()
        try:
            await arun_deployment(deployment, timeout=_CHECK_LIMIT_S, poll_interval=_POLL_S)
        except (HTTPError, PrefectException) as error:
            print(f"The watcher's check could not be started ({type(error).__name__}).", flush=True)
        await asyncio.sleep(max(1, began + every - time.monotonic()))
