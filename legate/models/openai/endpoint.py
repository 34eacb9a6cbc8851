"""A server of OpenAI's APIs: its address, its key and what it says of its models."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field

from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelError
from legate.domain.values import Count, Json
from legate.models import settings
from legate.models.transport import client
from legate.models.wire import Document

_LISTING_SECONDS = 2
# As vLLM, llama.cpp, OpenRouter, Groq and Mistral name it.
_WINDOWS = ("max_model_len", "n_ctx", "context_length", "context_window", "max_context_length")


@dataclass(frozen=True)
class Endpoint:
    """Where requests go, and the headers that they carry."""

    base: str = field(repr=False)
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    is_openai: bool

    @classmethod
    def from_environment(cls, model: str) -> Self:
        """Read OPENAI_BASE_URL and OPENAI_API_KEY. An error names `model`."""
        key, url = settings.api_key("OPENAI_API_KEY"), settings.base_url("OPENAI_BASE_URL", "/v1")
        if not key and not url:
            raise ConfigurationError(
                f"{model} needs a key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server"
                " that needs none",
                variables=("OPENAI_API_KEY", "OPENAI_BASE_URL"),
            )
        base, mark, query = (url or "https://api.openai.com/v1").partition("?")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        if key and "api-version=" in query:
            headers["api-key"] = key  # Azure's versioned API looks for it here.
        return cls(base.rstrip("/"), mark + query, headers, settings.is_openai())

    def url(self, path: str) -> str:
        """Return the URL of a path under the base."""
        return f"{self.base}/{path}{self.query}"

    async def window(self, model: str) -> int | None:
        """Ask the server for a model's context window. None if it does not say so at once."""
        with suppress(ModelError, TimeoutError):
            async with asyncio.timeout(_LISTING_SECONDS):
                for entry in _Listing.read(await self._get(self.url("models"))).data:
                    # llama.cpp serves its only model under any name.
                    llama_cpp = entry.get("owned_by") == "llamacpp" and "status" not in entry
                    if entry.get("id") == model or llama_cpp:
                        return _window_in(entry) or (await self._slot() if llama_cpp else None)
        return None

    async def _slot(self) -> int | None:
        url = f"{self.base.removesuffix('/v1')}/props{self.query}"
        return _Properties.read(await self._get(url)).default_generation_settings.n_ctx or None

    async def _get(self, url: str) -> bytes:
        return (await client().get(url, headers=self.headers)).content


def _window_in(entry: dict[str, Json]) -> int | None:
    fields = entry | entry["meta"] if isinstance(entry.get("meta"), dict) else entry
    sizes = (fields.get(name) for name in _WINDOWS)
    return next((size for size in sizes if type(size) is int and 0 < size < 2**31), None)


class _Listing(Document):
    data: tuple[dict[str, Json], ...] = ()


class _Slot(Document):
    n_ctx: Count = 0


class _Properties(Document):
    default_generation_settings: _Slot = Field(default_factory=_Slot)
