"""Calls to models through LiteLLM. It takes seconds to import, so that waits until the first call."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from backslide.calls import scope
from backslide.calls.record import Call
from backslide.errors import InputError

_ACCESS = re.compile(r"key|secret|credential|header|_token$|^api_base$|^base_url$|^timeout$|^client$|^takes$")


@functools.cache
def litellm() -> ModuleType:
    """Import LiteLLM, with its downloads and debug messages turned off."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    import litellm as module

    module.suppress_debug_info = True
    return module


@functools.cache
def check_model(model: str, provider: str | None = None, api_base: str | None = None) -> None:
    try:
        litellm().get_llm_provider(model, provider, api_base)
    except litellm().BadRequestError:
        raise InputError(
            f'LiteLLM cannot tell who serves the model "{model}". Put the provider in front, as in '
            f'"openai/{model}", which also suits any OpenAI-compatible server given with api_base=.'
        ) from None


def settings_of(params: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that shape a reply, without those that say how to connect, such as keys."""
    return {name: value for name, value in params.items() if not _ACCESS.search(name)}


def attachments_taken(model: str, params: Mapping[str, Any]) -> set[str]:
    """Which of "image" and "pdf" LiteLLM knows the model to read."""
    known, provider = litellm().utils, params.get("custom_llm_provider")
    tests = {"image": known.supports_vision, "pdf": known.supports_pdf_input}
    return {kind for kind, supports in tests.items() if supports(model, provider)}


def complete(
    model: str,
    messages: list[dict[str, Any]],
    *,
    schema: Mapping[str, Any] | None = None,
    keep: Callable[[Call], bool] = lambda call: True,
    **params: Any,
) -> tuple[str, str | None]:
    """A reply's text and finish reason, at temperature 0 and held to `schema` where the model allows.

    Within a run the reply is metered, and recorded if `keep` accepts it. Waiting out a 429 is the run's job.
    """
    options = {"temperature": 0, "drop_params": True, "max_retries": 0}
    if schema and litellm().supports_response_schema(model, params.get("custom_llm_provider")):
        options["response_format"] = {  # type: ignore[assignment]
            "type": "json_schema",
            "json_schema": {"name": "verdict", "strict": True, "schema": schema},
        }
    with _recorded_if(keep):
        choice = litellm().completion(model=model, messages=messages, **options | params).choices[0]
    return choice.message.content or "", choice.finish_reason


def embed(model: str, text: str, **params: Any) -> list[float]:
    with _recorded_if(lambda call: True):
        return (
            litellm().embedding(model=model, input=[text], **{"max_retries": 0} | params).data[0]["embedding"]
        )


def _recorded_if(keep: Callable[[Call], bool]) -> contextlib.AbstractContextManager[Any]:
    current = scope.current.get()
    return contextlib.nullcontext() if current is None else current.keep_if(keep)
