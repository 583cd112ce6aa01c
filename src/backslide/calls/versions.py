"""Asks a provider, outside any run, which version it serves under a model's name."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal

import httpx
import orjson

from backslide.calls.faults import Answer, fault_of
from backslide.calls.prices import cost_of
from backslide.calls.protocols.endpoints import Endpoint, endpoint_of, named_by
from backslide.calls.protocols.reply import read_reply
from backslide.calls.protocols.request import probe
from backslide.calls.record import Call
from backslide.calls.sending import CHECK_TIMEOUT_S
from backslide.calls.settings import Models
from backslide.errors import InputError
from backslide.text import keys as secrets

_RETIRED = re.compile(r"model.{0,80}(not.found|not exist|deprecated|decommissioned|retired|no longer)", re.I)
_KEY_VARIABLES = {
    "gemini": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    "azure": ["AZURE_OPENAI_API_KEY", "AZURE_API_KEY"],
    "together_ai": ["TOGETHER_API_KEY", "TOGETHERAI_API_KEY"],
    "fireworks_ai": ["FIREWORKS_API_KEY", "FIREWORKS_AI_API_KEY"],
    "bedrock": ["AWS_BEARER_TOKEN_BEDROCK"],
    "huggingface": ["HF_TOKEN"],
}


@dataclass(frozen=True, slots=True)
class Served:
    """Only `ok` has a version. `refused` is a bad key, a spent quota or a rejected request."""

    status: Literal["ok", "outage", "retired", "refused"]
    version: str | None
    detail: str | None
    call: Call


def check_version(
    endpoint: str,
    model: str,
    params: str | None = None,
    models: Models | None = None,
    headers: Mapping[str, str] | None = None,
) -> Served:
    """One small request, with no retry. The first three arguments are columns of the `calls` view.

    The key comes from `headers`, or else from the usual variable of the provider that the endpoint belongs
    to, by its host or by a variable such as `OPENAI_BASE_URL`. No key is sent to any other endpoint.
    """
    target = endpoint_of(endpoint)
    if target is None:
        raise InputError(f"{endpoint} is not a model's URL. Give a whole one, as .../v1/chat/completions.")
    like: dict[str, Any] = orjson.loads(params or "{}")
    sent = {"content-type": "application/json", **(_credentials(target) if headers is None else headers)}
    if target.protocol == "anthropic":
        sent.setdefault("anthropic-version", like.get("anthropic-version", "2023-06-01"))
    secrets.remember_sent(sent)
    query = dict(target.query) | {name: like[name] for name in ("api-version", "alt") if name in like}
    call, began = Call("version_check", None, target.url, model), perf_counter()
    try:
        content = probe(target, model, like)
        response = httpx.post(
            target.url, params=query, headers=sent, content=content, timeout=CHECK_TIMEOUT_S
        )
        answer = Answer(response.status_code, dict(response.headers), response.content)
    except httpx.RequestError as error:
        answer = Answer(exception=error)
    call.latency_ms = 1000 * (perf_counter() - began)
    reading = read_reply(target.protocol, answer.content)
    if answer.status == 200 and reading.whole:
        reading.fill(call)
        prices = models.prices if models else {}
        call.cost_usd = cost_of(reading.tokens, [reading.model, model], prices, provider=target.provider)
        call.billed_usd = call.cost_usd
        return Served("ok", reading.model or model, None, call)
    fault = fault_of(answer)
    call.error = fault.message
    if fault.kind == "rejected" and (answer.status in (404, 410) or _RETIRED.search(fault.message)):
        return Served("retired", None, fault.message, call)
    return Served(
        "refused" if fault.kind in ("rejected", "key", "quota") else "outage", None, fault.message, call
    )


def _credentials(endpoint: Endpoint) -> dict[str, str]:
    provider = endpoint.provider or named_by(endpoint)
    names = _KEY_VARIABLES.get(provider, [f"{provider.upper()}_API_KEY"]) if provider else []
    key = next(filter(None, map(os.environ.get, names)), None)
    if key is None:
        return {}
    if endpoint.protocol == "anthropic":
        return {"x-api-key": key}
    if endpoint.protocol.startswith("gemini"):
        return {"x-goog-api-key": key}
    return {"api-key": key} if provider == "azure" else {"authorization": f"Bearer {key}"}
