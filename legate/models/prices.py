"""What tokens cost, from the price list that `genai-prices` ships. Nothing is fetched."""

import asyncio

from legate.domain.messages import Usage

_PROVIDERS = {"gemini": "google", "openai": "openai"}


async def list_price(model: str, usage: Usage) -> float | None:
    """Return the list price of a call in US dollars, or None if it is unknown."""
    provider, _, name = model.partition("/")
    if provider == "local":
        return 0.0
    if provider not in _PROVIDERS or not usage.total_tokens:
        return None
    # In a thread, since the first use reads the whole list.
    return await asyncio.to_thread(_look_up, _PROVIDERS[provider], name, usage)


def _look_up(provider: str, name: str, usage: Usage) -> float | None:
    import genai_prices

    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
        )
        return float(genai_prices.calc_price(counts, name, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
