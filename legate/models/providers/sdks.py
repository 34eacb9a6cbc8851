"""Set up each provider's SDK from the environment, with no retries and no telemetry."""

import os
import re
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import quote

import httpx
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile

from legate.domain.errors import ConfigurationError
from legate.models import settings
from legate.models.providers.exchange import httpx2_client, httpx_client
from legate.models.providers.target import Target

_OVERRIDES: dict[str, Any] = {
    # Schemas and texts are to reach the model as they are.
    "json_schema_transformer": None,
    "openai_supports_strict_tool_definition": False,
    "may_tokenize_special_tokens_in_content": False,
    # It would take tags out of the middle of an answer too, and pass on an unfinished thought.
    "thinking_tags": ("\0<think>", "\0</think>"),
    "openai_chat_streaming_requires_finish_reason": True,
}
_PROFILE = cast(ModelProfile, _OVERRIDES)
# An SDK insists on a key. Its HTTP client sends the real one.
_NO_KEY = "unused"
_TOOLS_NEED_RESPONSES = re.compile(r"gpt-(5\.[4-9]|[6-9])", re.IGNORECASE)


def connect(name: str) -> Target:
    """Import what the model `provider/name` needs, and read its settings. It sends nothing."""
    provider, _, model = name.partition("/")
    try:
        return Target(name, _BUILDERS[provider](model))
    except UserError as error:
        raise ConfigurationError(f"{name} cannot be used: {error}") from None


def _key(name: str, variable: str) -> str:
    if key := settings.api_key(variable):
        return key
    raise ConfigurationError(f"{name} needs a key: set {variable}", variables=(variable,))


def _bearer(name: str, variable: str) -> dict[str, str]:
    return {"authorization": f"Bearer {_key(name, variable)}"}


def _origin(variable: str, default: str, path: str) -> str:
    """Read the URL for an SDK that adds `path` itself, whether or not the variable has it."""
    return (settings.base_url(variable) or default).removesuffix(path)


def _openai_sdk(url: str, credentials: dict[str, str], **query: str) -> Any:
    from openai import AsyncOpenAI

    return AsyncOpenAI(
        api_key=_NO_KEY,
        base_url=url,
        default_query=query,
        max_retries=0,
        http_client=httpx2_client(credentials),
    )


def _anthropic(model: str) -> Model[Any]:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    if settings.api_key("ANTHROPIC_AUTH_TOKEN") and not settings.api_key("ANTHROPIC_API_KEY"):
        credentials = _bearer(f"anthropic/{model}", "ANTHROPIC_AUTH_TOKEN")
    else:
        credentials = {"x-api-key": _key(f"anthropic/{model}", "ANTHROPIC_API_KEY")}
    sdk = AsyncAnthropic(
        api_key=_NO_KEY,
        base_url=_origin("ANTHROPIC_BASE_URL", "https://api.anthropic.com", "/v1"),
        max_retries=0,
        timeout=None,  # With its default, it would stream a long reply unasked.
        open_telemetry=False,
        http_client=httpx2_client(credentials),
    )
    _ = sdk.beta.messages  # Imported on first use, which would be on the event loop.
    return AnthropicModel(model, provider=AnthropicProvider(anthropic_client=sdk), profile=_PROFILE)


def _openrouter(model: str) -> Model[Any]:
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    credentials = _bearer(f"openrouter/{model}", "OPENROUTER_API_KEY")
    url = settings.base_url("OPENROUTER_BASE_URL", "/api/v1") or "https://openrouter.ai/api/v1"
    if "/" not in model:
        raise UserError("OpenRouter's names have two parts, as in openrouter/openai/gpt-5-mini")
    provider = OpenRouterProvider(openai_client=_openai_sdk(url, credentials))
    return OpenRouterModel(model, provider=provider, profile=_PROFILE)


def _deepseek(model: str) -> Model[Any]:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.deepseek import DeepSeekProvider

    credentials = _bearer(f"deepseek/{model}", "DEEPSEEK_API_KEY")
    url = settings.base_url("DEEPSEEK_BASE_URL") or "https://api.deepseek.com"
    provider = DeepSeekProvider(openai_client=_openai_sdk(url, credentials))
    return OpenAIChatModel(model, provider=provider, profile=_PROFILE)


def _azure(model: str) -> Model[Any]:
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.azure import AzureProvider

    variables = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT")
    key, endpoint = settings.api_key(variables[0]), settings.base_url(variables[1])
    if not (key and endpoint):
        raise ConfigurationError(
            f"azure/{model} needs a key and an address: set {' and '.join(variables)}",
            variables=variables,
        )
    # The portal shows an address in several forms, up to the whole URL of a deployment.
    url = httpx.URL(endpoint)
    root, _, rest = f"{url.path.rstrip('/')}/".partition("/openai/")
    resource = str(url.copy_with(path=root.rstrip("/"), query=None)).rstrip("/")
    version = url.params.get("api-version") or os.environ.get("OPENAI_API_VERSION", "").strip()
    responses = _TOOLS_NEED_RESPONSES.match(model)
    if responses or not version or rest.startswith("v1/"):
        sdk = _openai_sdk(f"{resource}/openai/v1", {"api-key": key})
    else:
        deployment = f"{resource}/openai/deployments/{quote(model, safe='')}"
        sdk = _openai_sdk(deployment, {"api-key": key}, **{"api-version": version})
    kind = OpenAIResponsesModel if responses else OpenAIChatModel
    return kind(model, provider=AzureProvider(openai_client=sdk), profile=_PROFILE)


def _groq(model: str) -> Model[Any]:
    from groq import AsyncGroq
    from pydantic_ai.models.groq import GroqModel
    from pydantic_ai.providers.groq import GroqProvider

    sdk = AsyncGroq(
        api_key=_NO_KEY,
        base_url=_origin("GROQ_BASE_URL", "https://api.groq.com", "/openai/v1"),
        max_retries=0,
        http_client=httpx_client(_bearer(f"groq/{model}", "GROQ_API_KEY")),
    )
    _ = sdk.chat.completions
    return GroqModel(model, provider=GroqProvider(groq_client=sdk), profile=_PROFILE)


def _mistral(model: str) -> Model[Any]:
    from mistralai.client import Mistral
    from pydantic_ai.models.mistral import MistralModel
    from pydantic_ai.providers.mistral import MistralProvider

    sdk = Mistral(
        api_key=_NO_KEY,
        server_url=_origin("MISTRAL_BASE_URL", "https://api.mistral.ai", "/v1"),
        retry_config=None,
        async_client=httpx2_client(_bearer(f"mistral/{model}", "MISTRAL_API_KEY")),
    )
    vars(sdk.sdk_configuration)["telemetry"] = False
    _ = sdk.chat
    formats: ModelProfile = {
        "supports_json_schema_output": True,
        "supports_json_object_output": True,
    }
    provider = MistralProvider(mistral_client=sdk)
    return MistralModel(model, provider=provider, profile=_PROFILE | formats)


def _bedrock(model: str) -> Model[Any]:
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    from legate.models.providers.aws import runtime_client

    provider = BedrockProvider(bedrock_client=runtime_client(f"bedrock/{model}"))
    return BedrockConverseModel(model, provider=provider, profile=_PROFILE)


_BUILDERS: dict[str, Callable[[str], Model[Any]]] = {
    "anthropic": _anthropic,
    "azure": _azure,
    "bedrock": _bedrock,
    "deepseek": _deepseek,
    "groq": _groq,
    "mistral": _mistral,
    "openrouter": _openrouter,
}
