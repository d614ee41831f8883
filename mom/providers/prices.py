"""Prices and context windows, from the table that genai-prices ships. Slow to import."""

import genai_prices
from genai_prices.types import PriceCalculation

from ..agent.records import Usage

_PROVIDER_IDS = {"gemini": "google"}


def look_up(provider: str, model: str, usage: Usage) -> PriceCalculation | None:
    tokens = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
    )
    try:
        provider_id = _PROVIDER_IDS.get(provider, provider)
        return genai_prices.calc_price(tokens, model, provider_id=provider_id)
    except (LookupError, ValueError):  # an unknown model, or counts that do not add up
        return None
