"""Find a model's adapter by name: a built-in one, or an entry point of `legate.models`."""

from collections.abc import Callable
from importlib.metadata import entry_points
from pkgutil import resolve_name

from legate.domain.errors import ConfigurationError
from legate.models.base import Model

DEFAULT_MODEL = "gemini/gemini-4-hydrogen"
KEY_VARIABLES = {
    **dict.fromkeys(("gemini", "vertex"), "GOOGLE_API_KEY"),
    **dict.fromkeys(("openai", "openai-responses"), "OPENAI_API_KEY"),
    **{name: f"{name.upper()}_API_KEY" for name in ("anthropic", "openrouter", "deepseek", "groq")},
    "mistral": "MISTRAL_API_KEY",
    "azure": "AZURE_OPENAI_API_KEY",
    "bedrock": "AWS_BEARER_TOKEN_BEDROCK",
}
"""The usual variable for each provider's key."""

_ADAPTERS = {
    "gemini": "legate.models.gemini:GeminiModel",
    "vertex": "legate.models.gemini:VertexModel",
    "openai-responses": "legate.models.openai:ResponsesModel",
    "openai": "legate.models.openai:OpenAIModel",
    "ollama": "legate.models.ollama:OllamaModel",
    "local": "legate.models.local:LocalModel",
    "anthropic": "legate.models.providers.adapter:anthropic",
    "openrouter": "legate.models.providers.adapter:openrouter",
    "azure": "legate.models.providers.adapter:azure",
    "bedrock": "legate.models.providers.adapter:bedrock",
    "deepseek": "legate.models.providers.adapter:deepseek",
    "groq": "legate.models.providers.adapter:groq",
    "mistral": "legate.models.providers.adapter:mistral",
}


def resolve_model(name: str) -> Model:
    """Make an adapter for `provider/name`. It reads no setting until it is activated."""
    provider, _, model = (f"gemini/{name}" if name.startswith("gemini-") else name).partition("/")
    if provider in _ADAPTERS and model.strip():
        adapter: Callable[[str], Model] = resolve_name(_ADAPTERS[provider])
        return adapter(model)
    installed = entry_points(group="legate.models")
    if provider not in installed.names or not model.strip():
        forms = ", ".join(f"{known}/NAME" for known in (*_ADAPTERS, *sorted(installed.names)))
        raise ConfigurationError(f"{name!r} names no model: write {forms} or a bare gemini-NAME")
    where = f"the installed provider {provider!r} ({installed[provider].value})"
    try:
        made = installed[provider].load()(model)
    except (Exception, SystemExit) as error:
        raise ConfigurationError(f"{where} failed: {type(error).__name__}: {error}") from error
    # A resumed run finds its model again by the name that it recorded.
    if not (isinstance(made, Model) and made.name == name):
        raise ConfigurationError(f"{where} must give a Model whose name is {name!r}")
    return made
