"""Requests to an identity provider. Authlib's own clients cannot use the guarded transport."""

import json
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
_BEARER_TYPES = ("bearer", "bot", "user")  # Slack says whose token it is.
_DEAD_GRANTS = (
    "invalid_grant",
    *("bad_refresh_token", "bad_verification_code"),  # GitHub
    *("invalid_refresh_token", "invalid_code", "code_already_used", "token_revoked"),  # Slack
)


class GrantRefused(ToolAuthError):
    """The provider will never again accept this code or refresh token."""


class ClientRefused(ToolAuthError):
    """The provider does not know this client, or not by this secret."""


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

    async def find(self, url: str) -> dict[str, Any] | None:
        """Fetch a document that may not be there. An outage is an error, and not an absence."""
        response, fields = await self._request("GET", url, {}, None)
        if response.is_server_error or response.status_code == 429:
            raise ToolAuthError(f"{url} answered {response.status_code}")
        return fields if response.is_success and fields else None

    async def post(self, url: str, document: Json) -> dict[str, Any]:
        headers = {"Content-Type": "application/json"}
        return await self._send("POST", url, headers, json.dumps(document))

    async def token(
        self, url: str, body: str, headers: Mapping[str, str] | None = None
    ) -> tuple[Token, object]:
        """Post a token request. Returns the token, and the ID token if one came with it."""
        form = {"Content-Type": "application/x-www-form-urlencoded", **(headers or {})}
        answer = await self._send("POST", url, form, body)
        if "access_token" not in answer and isinstance(answer.get("authed_user"), dict):
            answer = answer["authed_user"]  # Slack's, if only a user's scopes were asked for.
            self._hide_secrets(answer)
        access, refresh = answer.get("access_token"), answer.get("refresh_token")
        if not (isinstance(access, str) and re.fullmatch(r"[!-~]+", access)):
            raise ToolAuthError(f"{url} answered with no usable access_token")
        if str(answer.get("token_type", "bearer")).lower() not in _BEARER_TYPES:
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
        """Send a request and return its JSON, unless that is a refusal."""
        response, fields = await self._request(method, url, headers, body)
        error = fields.get("error")
        if error or fields.get("ok") is False or not response.is_success:  # Some refuse with 200.
            message = f"{url} answered {response.status_code} {refusal_in(fields)}".strip()
            if error in _DEAD_GRANTS:
                raise GrantRefused(message)
            raise ClientRefused(message) if error == "invalid_client" else ToolAuthError(message)
        if not fields:
            raise ToolAuthError(f"{url} did not answer with a JSON object")
        return fields

    async def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: str | None
    ) -> tuple[httpx.Response, dict[str, Any]]:
        """Send a request. Redirects are not followed: they would leak the secret."""
        url, headers = self.checked(url, "address"), {"Accept": "application/json", **headers}
        transport = GuardedTransport(self.allow_private, _OPT_OUT)
        async with httpx.AsyncClient(transport=transport, timeout=TIMEOUT) as client:
            try:
                response = await client.request(method, url, headers=headers, content=body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise ToolAuthError(f"{url} gave an unreadable answer: {error!r}") from None
        answer = read_json(response.text)
        fields = answer if isinstance(answer, dict) else {}
        self._hide_secrets(fields)
        return response, fields

    def _hide_secrets(self, fields: Mapping[str, object]) -> None:
        named = (value for key, value in fields.items() if key.endswith(("_token", "_secret")))
        self.hide(*(value for value in named if isinstance(value, str)))


def refusal_in(fields: Mapping[str, object]) -> str:
    """Describe an OAuth error. Long text is dropped, as cutting it could unmask half a secret."""
    parts = (fields.get("error"), fields.get("error_description"))
    return ": ".join(p for p in parts if isinstance(p, str) and p.isprintable() and len(p) < 500)
