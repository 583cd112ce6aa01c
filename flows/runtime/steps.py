"""Write a flow's body once, and run it as Prefect tasks or as plain calls."""

import contextvars
import inspect
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from backslide.errors import InputError

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_in_our_flow = contextvars.ContextVar("in_our_flow", default=False)


class Steps:
    """The steps of a flow as plain calls, with no orchestrator."""

    def call(self, fn: Callable[..., T], /, *args: Any, retries: int = 0, **kwargs: Any) -> T:
        """Run one step. Bad input is never tried again."""
        for _ in range(retries):
            try:
                return fn(*args, **kwargs)
            except InputError:
                raise
            except Exception:
                time.sleep(_RETRY_SECONDS)
        return fn(*args, **kwargs)

    def map(self, fn: Callable[..., T], items: Iterable[Any], /, *args: Any, width: int = 4) -> list[T]:
        """Run `fn(item, *args)` as a step for each item, `width` at once, and give the results in order.

        After an error no further item starts, and it is raised once those under way have ended.
        Ctrl-C waits for nothing. Prefect's thread pool would wait, hence these daemon threads.
        """
        waiting = deque(enumerate(items))
        if len(waiting) <= 1 or width <= 1:
            return [self.call(fn, item, *args) for _, item in waiting]
        results: dict[int, T] = {}
        errors: list[BaseException] = []

        def work() -> None:
            while not errors:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[index] = self.call(fn, item, *args)
                except BaseException as error:
                    errors.append(error)

        threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
            for _ in range(min(width, len(waiting)))
        ]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.1)  # Under polars' signal handler, Ctrl-C ends no wait that has no limit.
        finally:
            waiting.clear()
        if errors:
            raise errors[0]
        return [results[index] for index in sorted(results)]

    def publish(self, key: str, markdown: str) -> None:
        """Attach a page to the flow run, where there is one."""


class PrefectSteps(Steps):
    """The steps of a flow as Prefect tasks. Arguments and results travel in a closure, unseen by Prefect."""

    def call(self, fn: Callable[..., T], /, *args: Any, retries: int = 0, **kwargs: Any) -> T:
        from prefect import Task
        from prefect.cache_policies import NO_CACHE

        results: list[T] = []
        name = getattr(fn, "__name__", type(fn).__name__)

        def step() -> None:
            results.append(fn(*args, **kwargs))

        step.__name__ = step.__qualname__ = name  # Prefect derives a task's key from these.
        Task(
            step,
            name=name,
            description=(inspect.getdoc(fn) or "").partition("\n")[0],
            retries=retries,
            retry_delay_seconds=_RETRY_SECONDS,
            retry_condition_fn=lambda task, task_run, state: not isinstance(state.data, InputError),
            cache_policy=NO_CACHE,
            persist_result=False,
            log_prints=False,
        )()
        return results.pop()

    def publish(self, key: str, markdown: str) -> None:
        from prefect.artifacts import create_markdown_artifact

        slug = re.sub(r"[^a-z0-9]+", "-", key.lower()).strip("-")  # All that Prefect allows in a key.
        create_markdown_artifact(markdown, key=slug or None, _sync=True)  # type: ignore[call-arg]


def run_flow(
    name: str,
    body: Callable[[Steps], T],
    *,
    direct: bool,
    run_name: str,
    store_root: Path | None = None,
    parameters: dict[str, str] | None = None,
) -> T:
    """Run `body` as the Prefect flow `name`, or with `direct` as plain calls.

    `parameters` only label the run, and Prefect stores them in clear: names and paths, never keys.
    """
    if direct:
        return body(Steps())

    from backslide.flows.runtime.connection import prefect_api

    results: list[T] = []
    labels = parameters or {}

    def run(**_: str) -> None:
        results.append(body(PrefectSteps()))

    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(label, inspect.Parameter.KEYWORD_ONLY, annotation=str) for label in labels]
    )
    with prefect_api(store_root):
        from prefect import Flow

        for logger in ("prefect.flow_runs", "prefect.task_runs"):
            logging.getLogger(logger).addFilter(_without_traceback)
        flow = Flow(
            run,
            name=name,
            flow_run_name=lambda: run_name,  # A string would be read as a template.
            validate_parameters=False,
            persist_result=False,
            log_prints=False,
            retries=0,
        )
        token = _in_our_flow.set(True)
        try:
            flow(**labels)
        finally:
            _in_our_flow.reset(token)
    return results.pop()


def _without_traceback(record: logging.LogRecord) -> bool:
    """The caller gets the exception itself, so Prefect's log keeps only its one-line account."""
    if _in_our_flow.get():
        record.exc_info = None
    return True
