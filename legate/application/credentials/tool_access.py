"""The credentials of one tool call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from legate.application.context import AppContext
from legate.application.credentials.extensions import extensions_of
from legate.application.credentials.resolver import (
    Binding,
    bind,
    mcp_options,
    schemes_for,
    using,
    values_of,
)
from legate.auth.access import SignIn
from legate.auth.credentials import FIELDS
from legate.auth.url_passwords import mask_passwords, without_cut_password
from legate.domain.errors import ToolAuthError
from legate.domain.session.accounts import MIXED
from legate.domain.validation import unknown
from legate.runtime.masking import Masker
from legate.tools.user_code import call_user

if TYPE_CHECKING:
    import httpx

    from legate.application.credentials.oauth_tokens import OAuthTokenCache


class CallAccess:
    """See `legate.auth.access.Access`."""

    def __init__(
        self, ctx: AppContext, mask: Masker, user_id: str | None, agent: str, guest: bool = False
    ) -> None:
        self.used: list[str] = []
        self.guest = guest
        self._ctx = ctx
        self._mask = mask
        self._user_id = user_id
        self._agent = agent
        self._held: dict[str, str] = {}
        self._last: tuple[Binding, str] | None = None
        self._renewed: set[str] = set()

    @property
    def allows_private_urls(self) -> bool:
        return self._ctx.settings.allow_private_tool_urls

    async def authorize(
        self, request: httpx.Request, credential: str | None = None, scheme: str | None = None
    ) -> bool:
        from legate.auth import mappings, request_auth

        self._last = None
        candidates = self._ctx.keyring.registry().mappings_for(self._agent, credential)
        if mapping := mappings.first_match(candidates, request.url):
            credential, scheme = mapping.credential, scheme or mapping.scheme
        if not credential:
            return False
        with using(credential, self._mask):
            if not self.may_use(credential, request.url):
                raise ToolAuthError("it is mapped to other URLs, and is for those alone")
            request_auth.check_host(request)
            binding, token = await self._ready(credential, scheme)
            if token:
                request_auth.set_headers(request, {"Authorization": f"Bearer {token}"})
                self._last = binding, token
            elif binding.options is not None:
                request_auth.present(request, binding.options, binding.values)
            else:
                request_auth.set_headers(request, await self._own_headers(binding, request))
        return True

    async def authorize_if_signed_in(self, request: httpx.Request, sign_in: SignIn) -> bool:
        from legate.application.credentials import mcp_clients
        from legate.auth.provider import ClientRefused, GrantRefused

        name = mcp_clients.name_of(sign_in)
        if self.guest or not (options := mcp_options(self._ctx.keyring.registry(), name)):
            return False
        with using(name, self._mask):
            binding = bind(self._ctx, self._mask, name, None, self._user_id)
            try:
                token = await self._tokens(binding).current()
            except GrantRefused:
                return False
            except ClientRefused:
                if not options.registered_for:
                    raise
                await mcp_clients.forget(self._ctx, binding.credential)
                return False
        return token is not None and await self.authorize(request, name)

    async def discover(self, sign_in: SignIn, challenge: str) -> str:
        from legate.application.credentials import mcp_clients

        return await mcp_clients.ensure(self._ctx, self._mask, sign_in, challenge)

    async def rejected(self) -> bool:
        if not self._last or self._last[0].credential.name in self._renewed:
            return False
        binding, token = self._last
        self._renewed.add(binding.credential.name)
        with using(binding.credential.name, self._mask):
            return await self._tokens(binding).invalidate(token)

    async def require(self, credential: str) -> None:
        registry = self._ctx.keyring.registry()
        with using(credential, self._mask):
            is_custom = registry.credential(credential).type == "custom"
            for scheme in schemes_for(registry, credential, self._agent):
                if scheme or not is_custom:
                    await self._ready(credential, scheme)
                else:
                    self._values(credential)

    def secret(self, credential: str, field: str | None = None) -> str:
        with using(credential, self._mask):
            type, values = self._values(credential)
            if field is None and type in ("api_key", "http_bearer", "basic"):
                field = FIELDS[type][0][-1]
            if field is not None:
                if field not in values:
                    raise ToolAuthError(unknown("field", field, values))
                return values[field]
            if type == "custom":
                if len(values) > 1:
                    raise ToolAuthError(f"say which of its fields is meant: {', '.join(values)}")
                return next(iter(values.values()))
            if credential not in self._held:
                raise ToolAuthError("its token is for tools that name it in @tool(credentials=[…])")
            return self._held[credential]

    def may_use(self, credential: str, url: httpx.URL) -> bool:
        registry = self._ctx.keyring.registry()
        if options := mcp_options(registry, credential):
            return options.is_for(str(url))
        is_free = all(mapping.credential != credential for mapping in registry.mappings)
        return is_free or self.is_mapped(credential, url)

    def is_mapped(self, credential: str, url: httpx.URL) -> bool:
        from legate.auth.mappings import first_match

        registry = self._ctx.keyring.registry()
        return first_match(registry.mappings_for(self._agent, credential), url) is not None

    def masked(self, text: str, *, cut: bool = False) -> str:
        text = mask_passwords(self._mask(text))
        if not cut:
            return text
        return without_cut_password(text[: len(text) - self._mask.unfinished(text)])

    def hide(self, secret: str) -> None:
        self._mask.learn(secret)

    def _values(self, credential: str) -> tuple[str, dict[str, str]]:
        found = self._ctx.keyring.registry().credential(credential)
        values = values_of(self._ctx, found, self._mask)
        self._note(credential)
        return found.type, values

    async def _ready(self, credential: str, scheme: str | None) -> tuple[Binding, str | None]:
        binding = bind(self._ctx, self._mask, credential, scheme, self._user_id)
        if self.guest and binding.needs_consent:
            raise ToolAuthError(
                "it acts for a person's own account, so a guest must sign in first "
                "(a chat client names its user in the field `user`)"
            )
        if self._user_id == MIXED and binding.needs_consent:
            raise ToolAuthError(
                "it acts for a person's own account, and this session has messages of an API "
                "token's and of another sender's; start a new session"
            )
        token = None
        if binding.has_tokens:
            token = self._held[credential] = await self._tokens(binding).get()
        self._note(credential)
        return binding, token

    def _note(self, credential: str) -> None:
        if credential not in self.used:
            self.used.append(credential)

    def _tokens(self, binding: Binding) -> OAuthTokenCache:
        from legate.application.credentials.oauth_tokens import OAuthTokenCache

        return OAuthTokenCache(self._ctx, self._mask, binding)

    async def _own_headers(self, binding: Binding, request: httpx.Request) -> Mapping[str, str]:
        scheme = binding.scheme
        if not (function := extensions_of(self._ctx).schemes.get(scheme.type)):
            raise ToolAuthError(f"this program has not registered the scheme type {scheme.type!r}")
        try:
            headers = await call_user(function, request, dict(binding.values), **scheme.options)
        except Exception as error:
            raise ToolAuthError(f"scheme {scheme.name!r} failed: {error!r}") from None
        given = list(headers.values()) if isinstance(headers, Mapping) else []
        if not (given and all(isinstance(value, str) for value in given)):
            raise ToolAuthError(f"scheme {scheme.name!r} must return the headers to add, as text")
        self._mask.learn(*given, *(value.rpartition(" ")[2] for value in given))
        return dict(headers)
