"""The adapter for every provider of the `providers` extra. It loads their SDKs when activated."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from legate import extras, forks
from legate.domain.messages import Reply, Request
from legate.models import prices
from legate.models.base import OnText
from legate.models.providers.media import media_types

if TYPE_CHECKING:
    from legate.models.providers.client import Client

# Two threads that import the same packages at once can each see the other's half done.
_loading = forks.lock()


class ProviderModel:
    """The model `PROVIDER/NAME`. Its window, and exactly what it takes, are known once active."""

    native_tools = True

    def __init__(self, provider: str, model: str) -> None:
        self.name = f"{provider}/{model}"
        self.context_window: int | None = None
        self.media_types = media_types(provider, model)
        self._client: Client | None = None

    async def activate(self) -> None:
        """Load the provider's SDK and read the settings, unless that has been done."""
        await self._active_client()

    async def deactivate(self) -> None:
        """Forget the settings. Connections belong to the event loop, and close with it."""
        self._client = None

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        client = await self._active_client()
        return await client.respond(request, on_text)

    async def _active_client(self) -> Client:
        if client := self._client:
            return client
        client = await asyncio.to_thread(self._load)
        self.context_window = await prices.listed_window(self.name)
        self.media_types = tuple(filter(client.target.takes, self.media_types))
        self._client = client
        return client

    def _load(self) -> Client:
        with _loading:
            try:
                from legate.models.providers.client import Client
                from legate.models.providers.sdks import connect

                return Client(connect(self.name))
            except ImportError as error:
                raise extras.missing_extra("providers") from error


anthropic = partial(ProviderModel, "anthropic")
azure = partial(ProviderModel, "azure")
bedrock = partial(ProviderModel, "bedrock")
deepseek = partial(ProviderModel, "deepseek")
groq = partial(ProviderModel, "groq")
mistral = partial(ProviderModel, "mistral")
openrouter = partial(ProviderModel, "openrouter")
