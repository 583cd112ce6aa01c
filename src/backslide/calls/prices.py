"""What tokens cost: the user's own prices first, then LiteLLM's table."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

from backslide.calls.record import TokenCounts
from backslide.calls.settings import Price

_INPUT, _OUTPUT = "input_cost_per_token", "output_cost_per_token"
_READ, _WRITE = "cache_read_input_token_cost", "cache_creation_input_token_cost"


def cost_of(
    tokens: TokenCounts,
    models: Iterable[str | None],
    own: Mapping[str, Price],
    *,
    provider: str | None = None,
    tier: str | None = None,
) -> float | None:
    """US dollars, at the price of the first of `models` that has one. None if it cannot be known."""
    if tokens.input is None or tokens.output is None:
        return None
    names = [model for model in models if model]
    rates: dict[str, Any]
    if price := own_price(names, own):
        cached = price.input if price.cached_input is None else price.cached_input
        rates = {_INPUT: price.input / 1e6, _OUTPUT: price.output / 1e6, _READ: cached / 1e6}
    else:
        rates = next(filter(None, (_listed(name, provider) for name in names)), {})
    for step in rates.get("tiered_pricing") or ():
        if tokens.input >= step.get("range", [0])[0]:
            rates = {**rates, **step}
    if _INPUT not in rates:
        return None
    sizes = [size for size in rates.get("sizes", ()) if tokens.input > size * 1000]
    endings = [f"_above_{max(sizes)}k_tokens", ""] if sizes else [""]
    endings = [f"{ending}_{tier}" for ending in endings[:1] if tier] + endings

    def rate(name: str, otherwise: float) -> float:
        return next((rates[name + ending] for ending in endings if name + ending in rates), otherwise)

    plain, made = rate(_INPUT, 0.0), rate(_OUTPUT, 0.0)
    write, read, reasoning = rate(_WRITE, plain), tokens.cached or 0, tokens.reasoning or 0
    return (
        max(0, tokens.input - read - tokens.written) * plain
        + read * rate(_READ, plain)
        + (tokens.written - tokens.written_for_hour) * write
        + tokens.written_for_hour * rate(f"{_WRITE}_above_1hr", write)
        + (tokens.output - reasoning) * made
        + reasoning * (rates.get("output_cost_per_reasoning_token", made) if endings == [""] else made)
    )


def own_price(models: Iterable[str | None], own: Mapping[str, Price]) -> Price | None:
    """The user's price for the first model that has one. It may be under LiteLLM's name, as `openai/house-7b`."""
    for model in filter(None, models):
        if model in own:
            return own[model]
        for name, price in own.items():
            if name.partition("/")[2] == model or model.partition("/")[2] == name:
                return price
    return None


@cache
def _listed(model: str, provider: str | None) -> dict[str, Any]:
    """A model's rates in LiteLLM's table. For a known provider only its rows count: resellers charge differently."""
    table = _table()
    prefix, _, bare = model.partition("/")
    for name, seller in [(f"{provider or 'gemini'}/{model}", None), (model, provider), (bare, prefix)]:
        row = table.get(name)
        if not row or not (seller is None or str(row.get("litellm_provider")).startswith(seller)):
            continue
        if _INPUT in row or "tiered_pricing" in row:
            sizes = (re.fullmatch(rf"{_INPUT}_above_(\d+)k_tokens", key) for key in row)
            rates = {key: value for key, value in row.items() if value is not None}
            return {**rates, "sizes": [int(size[1]) for size in sizes if size]}
    return {}


@cache
def _table() -> dict[str, Any]:
    """LiteLLM's price table, read from its file, since importing LiteLLM takes seconds and may go online."""
    spec = find_spec("litellm")
    assert spec and spec.origin, "litellm is a dependency"
    return orjson.loads(
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    )
