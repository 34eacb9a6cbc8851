"""The kinds of attachment that each provider's models take."""

import re

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = ("application/pdf",)
_AUDIO = ("audio/wav", "audio/mpeg")

# Each rule is a pattern of models' names, and what those models take.
_RULES: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    "anthropic": [(".", _IMAGES + _PDF)],
    "openrouter": [(".", _IMAGES + _PDF + _AUDIO)],
    "azure": [("^(?!gpt-3|gpt-oss|deepseek|o[13]-mini)", _IMAGES + _PDF), ("audio", _AUDIO)],
    "bedrock": [
        ("claude|nova-(?!micro)|llama4|pixtral", _PDF),
        ("claude|nova-(?!micro)|llama4|pixtral|stral-(large-)?3|gemma-3|-vl|gpt-[5-9]", _IMAGES),
    ],
    "deepseek": [],
    "groq": [(r"llama-4|vision|-vl|qwen3\.[5-9]", _IMAGES)],
    "mistral": [(".", _IMAGES + _PDF)],
}


def media_types(provider: str, model: str) -> tuple[str, ...]:
    """Return the most that a model may take, going by its name."""
    rules = _RULES[provider]
    return tuple(kind for names, kinds in rules if re.search(names, model, re.I) for kind in kinds)
