"""The OAuth clients of MCP servers: a credential and a scheme of one name, made on a 401."""

import re
from contextlib import AbstractAsyncContextManager
from dataclasses import astuple
from typing import NamedTuple
from urllib.parse import urlsplit

from legate.application.context import AppContext
from legate.application.credentials.definitions import AuthDefinitions
from legate.application.credentials.oauth_tokens import callback_url, in_time
from legate.application.credentials.resolver import bind, mcp_options
from legate.auth import discovery
from legate.auth.access import SignIn
from legate.auth.credentials import Values
from legate.auth.oauth import Client, same_issuer
from legate.auth.provider import Provider
from legate.auth.schemes import MCP_OAUTH, McpOAuth
from legate.domain.credentials import CredentialStored
from legate.domain.errors import ToolAuthError
from legate.domain.values import digest
from legate.runtime.masking import Masker


class _Client(NamedTuple):
    values: dict[str, str]
    client_auth: str
    scopes: list[str]
    registered_for: str | None


def name_of(sign_in: SignIn) -> str:
    """Name a server's credential. Another URL, client or scope has another, and other tokens."""
    host = re.sub(r"[^a-z0-9.-]", "-", urlsplit(sign_in.url).hostname or "")
    return f"mcp-{host[:40]}-{digest(ascii(astuple(sign_in)))[:16]}"


async def ensure(ctx: AppContext, mask: Masker, sign_in: SignIn, challenge: str) -> str:
    """Discover a server's provider, and store a client for it unless it knows one already."""
    provider, name = Provider(ctx.settings.allow_private_auth_urls, mask.learn), name_of(sign_in)
    async with in_time():
        found = await discovery.discover(provider, sign_in.url, challenge)
    async with _lock(ctx, name):
        known = mcp_options(ctx.keyring.registry(), name)
        if known and same_issuer(known.issuer, found.issuer):
            values = bind(ctx, mask, name, None, None).values if known.registered_for else None
            if values and await _is_refused(provider, known, values):
                await _replace(ctx, provider, sign_in, found, known)
            return name
        if known and not known.registered_for:
            raise ToolAuthError(
                f"it now names the provider {found.issuer}, and its client is one of "
                f"{known.issuer}; if that is right, run `legate auth credentials delete {name}`"
            )
        await _store(ctx, sign_in, found, await _client(ctx, provider, sign_in, found))
    return name


async def forget(ctx: AppContext, credential: CredentialStored) -> None:
    """Delete a client that its provider no longer knows, unless it has been replaced since."""
    async with _lock(ctx, credential.name):
        if ctx.keyring.registry().credentials.get(credential.name) == credential:
            await _delete(ctx, credential.name)


async def _is_refused(provider: Provider, options: McpOAuth, values: Values) -> bool:
    async with in_time():
        return await Client(provider, options, values).is_refused(options.registered_for or "")


async def _replace(
    ctx: AppContext, provider: Provider, sign_in: SignIn, found: discovery.Metadata, old: McpOAuth
) -> None:
    """Register again. If the new client is refused too, the old one was not forgotten."""
    new = await _client(ctx, provider, sign_in, found)
    changes = {"client_auth": new.client_auth, "registered_for": new.registered_for}
    if not await _is_refused(provider, old.model_copy(update=changes), new.values):
        await _store(ctx, sign_in, found, new)


async def _client(
    ctx: AppContext, provider: Provider, sign_in: SignIn, found: discovery.Metadata
) -> _Client:
    """Return the entry's own client, or else register one."""
    scopes, redirect_uri = list(sign_in.scopes) or found.scopes, None
    if sign_in.client_id:
        values, client_auth = {"client_id": sign_in.client_id}, found.client_auth
        if sign_in.client_secret:
            values["client_secret"] = sign_in.client_secret
    else:
        redirect_uri = sign_in.redirect_uri or callback_url(ctx)
        async with in_time():
            values, client_auth = await discovery.register(provider, found, redirect_uri, scopes)
    return _Client(values, client_auth, scopes, redirect_uri)


async def _store(
    ctx: AppContext, sign_in: SignIn, found: discovery.Metadata, client: _Client
) -> None:
    name, auth = name_of(sign_in), AuthDefinitions(ctx)
    await _delete(ctx, name)  # That of an earlier provider, or the half that a crash has left.
    await auth.create_scheme_async(
        name,
        MCP_OAUTH,
        server=sign_in.url.partition("?")[0],
        resource=found.resource,
        issuer=found.issuer,
        names_issuer=found.names_issuer,
        authorization_url=found.authorization_url,
        token_url=found.token_url,
        scopes=client.scopes,
        client_auth=client.client_auth,
        redirect_uri=sign_in.redirect_uri,
        registered_for=client.registered_for,
    )
    await auth.create_credential_async(name, "oauth2", **client.values)


async def _delete(ctx: AppContext, name: str) -> None:
    auth, registry = AuthDefinitions(ctx), ctx.keyring.registry()
    if name in registry.credentials:
        await auth.delete_credential_async(name, with_mappings=True)
    if name in registry.schemes:
        await auth.delete_scheme_async(name, with_mappings=True)


def _lock(ctx: AppContext, name: str) -> AbstractAsyncContextManager[None]:
    return ctx.log.locks.hold(("mcp client", name))
