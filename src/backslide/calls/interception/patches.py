"""All patching of other libraries.

Each patch does nothing outside a sample. They stay in place after a run, since a timed-out task may still
be running, and its calls must be refused.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, wraps
from types import ModuleType
from typing import Any

from backslide.calls.interception.threads import active, carried
from backslide.calls.meter import Meter
from backslide.calls.scope import ENDED, OFFLINE, current
from backslide.calls.settings import Usage

# These call the application in this process. Its own model calls are seen, further down.
_IN_PROCESS = frozenset({"ASGITransport", "WSGITransport", "MockTransport", "_TestClientTransport"})
_WAYS_OUT = frozenset({"socket.connect", "subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"})
SEALED = "An estimate makes no connection and starts no program."


@contextmanager
def intercept(meter: Meter) -> Iterator[Meter]:
    """Catch the model calls of the meter's samples for the length of a run, and then close the meter."""
    _install()
    if meter.sealed:
        _guard_unseen()
    with closing(meter):
        yield meter


@cache
def _install() -> None:
    """Patch each library when it is imported, so a run loads none that its task does not."""
    from wrapt import register_post_import_hook

    if hasattr(os, "register_at_fork"):  # a child must not write through its parent's connection to the cache
        os.register_at_fork(after_in_child=lambda: current.set(None))
    for name, patch in _PATCHES.items():
        register_post_import_hook(_checked(patch), name)


def _checked(patch: Callable[[Any], None]) -> Callable[[ModuleType], None]:
    """Make a patch that does not fit its library stop the run, rather than break the import."""

    def apply(module: ModuleType) -> None:
        try:
            patch(module)
        except AttributeError as error:
            Meter.unsupported_library = (
                f"Backslide cannot see calls made through this version of {module.__name__} ({error}). "
                "Upgrade Backslide, or install an earlier version of that library."
            )

    return apply


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method with a function that gets the original as its first argument."""
    original = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        @wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            if current.get() is None:
                return original(*args, **kwargs)
            return wrapper(original, *args, **kwargs)

        setattr(owner, name, method)

    return replace


def _httpx(httpx: Any) -> None:
    def transport_for_url(original: Callable[..., Any], client: Any, url: Any) -> Any:
        from backslide.calls.protocols.endpoints import endpoint_of

        inner = original(client, url)
        endpoint = endpoint_of(str(url))
        if endpoint is None or type(inner).__name__ in _IN_PROCESS or (scope := active()) is None:
            return inner
        from backslide.calls.interception.httpx_transport import HttpxTransport

        return HttpxTransport(httpx, inner, scope, endpoint)

    for client in (httpx.Client, httpx.AsyncClient):
        sender = client._send_single_request
        unpatched = sender.__module__.startswith("httpx") and not hasattr(sender, "__wrapped__")
        if unpatched and "_transport_for_url" not in sender.__code__.co_names:
            raise AttributeError("its clients choose their transport in another way")
        _wrap(client, "_transport_for_url")(transport_for_url)


def _requests(adapters: Any) -> None:
    @_wrap(adapters.HTTPAdapter, "send")
    def send(original: Callable[..., Any], adapter: Any, request: Any, *args: Any, **options: Any) -> Any:
        from backslide.calls.protocols.endpoints import endpoint_of

        endpoint = endpoint_of(request.url) if request.method == "POST" else None
        if endpoint is None or (scope := active()) is None:
            return original(adapter, request, *args, **options)
        from backslide.calls.interception.requests_adapter import send_through

        options.update(zip(("stream", "timeout", "verify", "cert", "proxies"), args, strict=False))
        return send_through(scope, endpoint, original, adapter, request, **options)


def _google(api: Any) -> None:
    """Google's async client prefers aiohttp where that is installed, but keeps an httpx client too."""

    @_wrap(api.BaseApiClient, "_use_aiohttp")
    def use_aiohttp(original: Callable[..., Any], client: Any) -> bool:
        built = hasattr(client, "_async_retry") and client._async_httpx_client is not None
        return False if built else original(client)


def _litellm(catalog: Any) -> None:
    """LiteLLM sends Claude's Messages requests only from Rust. They cannot be seen, but are not free."""

    @_wrap(catalog, "rollout")
    def rollout(original: Callable[..., Any], context: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = original(context, *args, **kwargs)
        if chosen is catalog.Rollout.RUST_REQUIRED and (scope := active()):
            if reason := scope.meter.stopped or (scope.closed and ENDED) or (scope.meter.offline and OFFLINE):
                scope.provider_error = reason
                raise PermissionError(reason)
            scope.meter.note(
                f"LiteLLM sends `{context.route.value}` requests from Rust, where they can be neither "
                "metered nor replayed. Calls through litellm.completion or the provider's own SDK can."
            )
            scope.calls.append(scope.meter.usage_call(Usage(model=context.model), "it could not be seen"))
        return chosen


@cache
def _guard_unseen() -> None:
    """From now on, the samples of a `sealed` meter can neither connect to anything nor start a program."""
    sys.addaudithook(_refuse_unseen)


def _refuse_unseen(event: str, arguments: object) -> None:
    if event in _WAYS_OUT and (scope := current.get()) and scope.meter.sealed:
        scope.meter.kept_in = True
        raise PermissionError(SEALED)


def _threads(module: Any) -> None:
    @_wrap(module.Thread, "start")
    def start(original: Callable[..., Any], thread: threading.Thread) -> None:
        if scope := current.get():
            thread.run = carried(thread.run, scope, lasting=True)  # type: ignore[method-assign]
        original(thread)


def _hand_over(original: Callable[..., Any], pool: Any, *args: Any, **kwargs: Any) -> Any:
    """Submit a job to a pool with the sample's scope. The pool's thread gets none: it goes on to other jobs."""
    scope = current.get()
    if scope and args:
        args = (carried(args[0], scope), *args[1:])
    elif scope and "func" in kwargs:
        kwargs["func"] = carried(kwargs["func"], scope)
    token = current.set(None)
    try:
        return original(pool, *args, **kwargs)
    finally:
        current.reset(token)


def _executors(module: Any) -> None:
    _wrap(module.ThreadPoolExecutor, "submit")(_hand_over)


def _thread_pools(module: Any) -> None:
    for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
        _wrap(module.ThreadPool, name)(_hand_over)


_PATCHES: dict[str, Callable[[Any], None]] = {
    "threading": _threads,
    "concurrent.futures.thread": _executors,
    "multiprocessing.pool": _thread_pools,
    "httpx": _httpx,
    "httpx2": _httpx,
    "requests.adapters": _requests,
    "google.genai._api_client": _google,
    "litellm.rust_bridge.catalog": _litellm,
}
