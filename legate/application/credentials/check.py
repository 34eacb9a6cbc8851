"""Trying a credential, outside any run."""

import asyncio

from legate.application.context import AppContext
from legate.application.credentials.tool_access import CallAccess
from legate.auth.access import ConsentNeeded
from legate.auth.schemes import web_url
from legate.domain.errors import ConfigurationError, ToolError, ToolTimeoutError
from legate.domain.values import Frozen

_TIME_LIMIT_S = 30


class CredentialCheck(Frozen):
    """The outcome of testing a credential. `status` is the HTTP status that the URL gave.

    The response's body is never read, since it might echo the secret.
    """

    credential: str
    ok: bool
    detail: str
    status: int | None = None

    def __bool__(self) -> bool:
        return self.ok


async def check(
    ctx: AppContext, name: str, url: str | None, user_id: str | None, agent: str | None
) -> CredentialCheck:
    mask = ctx.masker()
    access = CallAccess(ctx, mask, user_id, agent or "")
    try:
        if url is None:
            await access.require(name)
            return CredentialCheck(credential=name, ok=True, detail="it is ready for use")
        status = await _status_of(url, access, name)
    except (ToolError, ConsentNeeded) as error:
        return CredentialCheck(credential=name, ok=False, detail=mask(str(error)))
    detail = f"the server answered {status}"
    return CredentialCheck(credential=name, ok=200 <= status < 300, detail=detail, status=status)


async def _status_of(url: str, access: CallAccess, name: str) -> int:
    import httpx

    from legate.auth.exchange import TIMEOUT
    from legate.auth.guard import GuardedTransport

    transport = GuardedTransport(access.allows_private_urls, "LEGATE_ALLOW_PRIVATE_TOOL_URLS")
    async with httpx.AsyncClient(transport=transport, timeout=TIMEOUT) as client:
        try:
            request = client.build_request("GET", web_url(url))
        except (ValueError, httpx.InvalidURL) as error:
            raise ConfigurationError(f"the URL to test: {error}") from None
        await access.authorize(request, name)
        try:
            response = await asyncio.wait_for(client.send(request, stream=True), _TIME_LIMIT_S)
        except TimeoutError:
            raise ToolTimeoutError(f"the server did not answer within {_TIME_LIMIT_S} s") from None
        await response.aclose()
    return response.status_code
