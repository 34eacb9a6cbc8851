"""Requests to an identity provider. Authlib's own clients cannot use the guarded transport."""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from legate.auth.exchange import TIMEOUT
from legate.auth.guard import GuardedTransport
from legate.auth.schemes import web_url
from legate.domain.errors import ToolAuthError
from legate.domain.values import Frozen, Json, read_json

_OPT_OUT = "LEGATE_ALLOW_PRIVATE_AUTH_URLS"
_NUMBER = r"[0-9]+(\.[0-9]+)?"
_MAX_SECONDS = 10**9
_RENEW_AHEAD_S = 120


class GrantRefused(ToolAuthError):
    """The provider will never again accept this code or refresh token."""


class Token(Frozen):
    """An access token, with verified `claims`. Without `expires_at`, it is good until rejected."""

    access_token: str
    refresh_token: str | None = None
    expires_at: float | None = None
    lifetime: float = 0
    claims: dict[str, Json] = {}

    @property
    def is_due(self) -> bool:
        return self._ends_within(1)

    @property
    def is_stale(self) -> bool:
        return self._ends_within(0.5)

    def _ends_within(self, share: float) -> bool:
        margin = min(_RENEW_AHEAD_S, self.lifetime / 2)  # Or a short one would always be due.
        return self.expires_at is not None and time.time() >= self.expires_at - margin * share


@dataclass(frozen=True)
class Provider:
    """Sends requests to identity providers. `hide` is called with each secret sent or received."""

    allow_private: bool
    hide: Callable[..., None]

    async def get(self, url: str, headers: Mapping[str, str] | None = None) -> dict[str, Any]:
        return await self._send("GET", url, headers or {}, None)

    async def token(
        self, url: str, body: str, headers: Mapping[str, str] | None = None
    ) -> tuple[Token, object]:
        """Post a token request. Returns the token, and the ID token if one came with it."""
        form = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
        answer = await self._send("POST", url, form, body)
        access, refresh = answer.get("access_token"), answer.get("refresh_token")
        if not (isinstance(access, str) and re.fullmatch(r"[!-~]+", access)):
            raise ToolAuthError(f"{url} answered with no usable access_token")
        if str(answer.get("token_type", "bearer")).lower() != "bearer":
            raise ToolAuthError(f"{url} answered with a token that is not a bearer token")
        seconds = str(answer.get("expires_in"))
        lifetime = min(float(seconds), _MAX_SECONDS) if re.fullmatch(_NUMBER, seconds) else None
        token = Token(
            access_token=access,
            refresh_token=refresh if isinstance(refresh, str) else None,
            expires_at=None if lifetime is None else time.time() + lifetime,
            lifetime=lifetime or 0,
        )
        return token, answer.get("id_token")

    def checked(self, url: object, what: str) -> str:
        try:
            text = web_url(str(url))
            scheme = httpx.URL(text).scheme
        except (ValueError, httpx.InvalidURL):
            raise ToolAuthError(f"the provider's {what} is missing, or is no web URL") from None
        if scheme != "https" and not self.allow_private:
            raise ToolAuthError(f"refused {text}: it is not https; {_OPT_OUT}=1 allows that")
        return text

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: str | None
    ) -> dict[str, Any]:
        """Send a request and return its JSON. Redirects are refused: they would leak the secret."""
        url, headers = self.checked(url, "address"), {"Accept": "application/json", **headers}
        transport = GuardedTransport(self.allow_private, _OPT_OUT)
        async with httpx.AsyncClient(transport=transport, timeout=TIMEOUT) as client:
            try:
                response = await client.request(method, url, headers=headers, content=body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise ToolAuthError(f"{url} gave an unreadable answer: {error!r}") from None
        answer = read_json(response.text)
        fields = answer if isinstance(answer, dict) else {}
        self.hide(*(v for k, v in fields.items() if k.endswith("_token") and isinstance(v, str)))
        if fields.get("error") or not response.is_success:  # Some providers refuse with a 200.
            kind = GrantRefused if fields.get("error") == "invalid_grant" else ToolAuthError
            raise kind(f"{url} answered {response.status_code} {refusal_in(fields)}".strip())
        if not fields:
            raise ToolAuthError(f"{url} did not answer with a JSON object")
        return fields


def refusal_in(fields: Mapping[str, object]) -> str:
    """Describe an OAuth error. Long text is dropped, as cutting it could unmask half a secret."""
    parts = (fields.get("error"), fields.get("error_description"))
    return ": ".join(p for p in parts if isinstance(p, str) and p.isprintable() and len(p) < 500)
