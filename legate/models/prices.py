"""Prices and windows, from the list that `genai-prices` ships. Nothing is fetched."""

import asyncio
import re

from legate.domain.messages import ModelSettings, Usage
from legate.domain.values import to_json

_PROVIDERS = {
    **{name: name for name in ("anthropic", "azure", "deepseek", "groq", "mistral", "openrouter")},
    "gemini": "google",
    "vertex": "google",
    "bedrock": "aws",
    "openai": "openai",
    "openai-responses": "openai",
}
# A tier, fast mode, a region and a longer cache each have rates of their own, and a search a fee.
_OTHER_RATES = re.compile(
    r'"(service_?tier|speed|inference_geo)": ?"(?!auto"|default"|standard|global")|"ttl": ?"1h"'
    r'|"(web_search|google_?search)',
    re.IGNORECASE,
)
# Google also takes a model by its resource's path.
_GOOGLE_PATH = re.compile(r"^(.*/)?models/|^google/")


async def list_price(
    model: str, usage: Usage, settings: ModelSettings | None = None
) -> float | None:
    """Return the list price of a call in US dollars, or None if it is unknown."""
    prefix, _, name = model.partition("/")
    if prefix == "local":
        return 0.0
    provider = _PROVIDERS.get(prefix)
    if not (provider and usage.total_tokens):
        return None
    if settings and _OTHER_RATES.search(to_json(settings.extra)):
        return None
    from legate.models.settings import is_openai  # It loads httpx, which few runs need.

    if provider == "openai" and not is_openai():
        return None
    # In a thread, since the first use reads the whole list.
    return await asyncio.to_thread(_price, provider, name, usage)


async def listed_window(model: str) -> int | None:
    """Return the context window of the model `provider/name`, if the list has it."""
    prefix, _, name = model.partition("/")
    provider = _PROVIDERS.get(prefix)
    return await asyncio.to_thread(_window, provider, name) if provider else None


def _listed_name(provider: str, name: str) -> str:
    return _GOOGLE_PATH.sub("", name) if provider == "google" else name


def _price(provider: str, name: str, usage: Usage) -> float | None:
    import genai_prices

    listed = _listed_name(provider, name)
    try:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            input_audio_tokens=usage.audio_tokens,
            cache_audio_read_tokens=usage.cached_audio_tokens,
        )
        return float(genai_prices.calc_price(counts, listed, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None


def _window(provider: str, name: str) -> int | None:
    from genai_prices.data_snapshot import get_snapshot

    listed = _listed_name(provider, name)
    try:
        return get_snapshot().find_provider_model(listed, None, provider, None)[1].context_window
    except LookupError:
        return None
