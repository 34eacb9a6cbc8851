"""The credentials of one tool call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from legate.application.core import Core
from legate.domain.errors import ToolAuthError
from legate.runtime.masking import Masker

if TYPE_CHECKING:
    import httpx


class CallAccess:
    """See `legate.auth.access.Access`."""

    def __init__(self, core: Core, mask: Masker, user_id: str | None, agent: str) -> None:
        self.used: list[str] = []
        self._core = core
        self._mask = mask
        self._user_id = user_id
        self._agent = agent

    @property
    def allows_private_urls(self) -> bool:
        return self._core.settings.allow_private_tool_urls

    async def authorize(
        self, request: httpx.Request, credential: str | None = None, scheme: str | None = None
    ) -> bool:
        if credential:
            await self.require(credential)
        return False

    async def rejected(self) -> bool:
        return False

    async def require(self, credential: str) -> None:
        self.secret(credential)

    def secret(self, credential: str, field: str | None = None) -> str:
        raise ToolAuthError(f"unknown credential {credential!r}")

    def may_sign(self, credential: str, url: httpx.URL) -> bool:
        return False

    def hide(self, secret: str) -> None:
        self._mask.learn(secret)
