"""From a model's name to its adapter."""

from collections.abc import Callable
from pkgutil import resolve_name

from legate.domain.errors import ConfigurationError
from legate.models.base import Model

DEFAULT_MODEL = "gemini/gemini-4-hydrogen"

_ADAPTERS = {
    "gemini": "legate.models.gemini:GeminiModel",
    "openai": "legate.models.openai:OpenAIModel",
    "ollama": "legate.models.ollama:OllamaModel",
    "local": "legate.models.local:LocalModel",
}


def resolve_model(name: str) -> Model:
    """A new adapter for `provider/name`. It reads no setting until it is activated."""
    provider, _, model = (f"gemini/{name}" if name.startswith("gemini-") else name).partition("/")
    if provider not in _ADAPTERS or not model.strip():
        forms = ", ".join(f"{known}/NAME" for known in _ADAPTERS)
        raise ConfigurationError(f"{name!r} names no model: write {forms} or a bare gemini-NAME")
    adapter: Callable[[str], Model] = resolve_name(_ADAPTERS[provider])
    return adapter(model)
