"""Tokens and their price, from the list that genai-prices ships. Nothing is fetched."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pytest_convergence.calls.apis import Reply
from pytest_convergence.calls.request import Request
from pytest_convergence.model.settings import Price
from pytest_convergence.model.trials import LARGEST

if TYPE_CHECKING:
    from genai_prices import Usage


def tokens_and_cost(
    request: Request, reply: Reply, own_prices: Mapping[str, Price]
) -> tuple[float | None, float | None]:
    """Each is None where it is unknown."""
    from genai_prices import extract_usage

    if not reply.usage:
        return None, None
    provider, flavor = request.api.usage_format
    try:
        usage = extract_usage(reply.usage, provider_id=provider, api_flavor=flavor).usage
        read, written = float(usage.input_tokens or 0), float(usage.output_tokens or 0)
    except Exception:  # whatever the library makes of odd counts must not fail the call
        return None, None
    if not 0 <= read + written <= LARGEST**0.5:
        return None, None
    models = (reply.model or request.model, request.model)
    if price := next((own_prices[name] for name in models if name in own_prices), None):
        return read + written, (read * price.input + written * price.output) / 1e6
    return read + written, _listed_cost(request, usage, models[0])


def _listed_cost(request: Request, usage: Usage, model: str) -> float | None:
    """At this host's price, else at the maker's, as behind a gateway."""
    from genai_prices import calc_price

    sellers: list[dict[str, Any]] = [
        {"provider_api_url": f"{request.url.scheme}://{request.url.hostname}/"},
        {"provider_id": request.api.usage_format[0]},
        {"provider_id": "litellm"},  # by the model's name, with or without "maker/"
    ]
    for seller in sellers if request.url.scheme == "https" else sellers[1:]:
        with suppress(Exception):
            return float(calc_price(usage, model, **seller).total_price)
    return None
