"""Carries a sample's scope into the threads that its task starts or borrows."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from backslide.calls.scope import Scope, accepting, current


class ThreadJob:
    """One job in another thread. A `lasting` one is a whole thread, which may outlive its sample."""

    def __init__(self, scope: Scope, *, lasting: bool) -> None:
        self.scope, self.lasting = scope, lasting


thread_job: ContextVar[ThreadJob | None] = ContextVar("backslide_thread_job", default=None)


def carried(function: Callable[..., Any], scope: Scope, *, lasting: bool = False) -> Callable[..., Any]:
    """Wrap a function so that it runs in the sample's scope, in whichever thread calls it.

    Only Backslide's context variables and the sandbox's are carried. Others behave as in production.
    """
    accept = accepting.get()

    def in_scope(*args: Any, **kwargs: Any) -> Any:
        ours = [(current, scope), (accepting, accept), (thread_job, ThreadJob(scope, lasting=lasting))]
        values: list[Any] = [*ours, *scope.sandboxed]
        tokens = [variable.set(value) for variable, value in values]
        try:
            return function(*args, **kwargs)
        finally:
            for token in tokens:
                token.var.reset(token)

    return in_scope


def active() -> Scope | None:
    """The scope of a call made here and now.

    A thread that outlives the sample that started it may be serving any sample, so its calls belong to none.
    """
    scope = current.get()
    if scope is None or not scope.finished:
        return scope
    job = thread_job.get()
    if job is None or job.scope is not scope or not job.lasting:
        return scope
    if scope.meter.closed:
        return None
    scope.meter.note(
        "A thread made model calls after the sample that started it had ended. They count against the "
        "budget, but are not replayed or stored. Hand such work to a ThreadPoolExecutor."
    )
    return Scope(scope.meter, None, 0)
