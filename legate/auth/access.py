"""The interface through which a tool call uses credentials. The application implements it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import httpx


class ConsentNeeded(BaseException):
    """A person must first visit `url`. Not an Exception, so that no tool's handler swallows it."""

    def __init__(self, credential: str, url: str) -> None:
        super().__init__(f"the credential {credential!r} needs a person's consent, at {url}")
        self.credential = credential
        self.url = url


@dataclass(frozen=True)
class SignIn:
    """An MCP server whose OAuth provider is to be discovered, and the client that its entry names.

    Without a `client_id`, one is registered. `client_secret` has the form `ENV:NAME`.
    """

    url: str = field(repr=False)
    client_id: str | None = None
    client_secret: str | None = None
    scopes: tuple[str, ...] = ()
    redirect_uri: str | None = None


class Access(Protocol):
    """One tool call's access to credentials, on behalf of its agent and its user.

    Every secret that it returns is masked from then on, and the credential is added to `used`.
    A credential that cannot be used raises ToolAuthError or ConsentNeeded.
    """

    @property
    def used(self) -> list[str]: ...

    @property
    def guest(self) -> bool:
        """True if the call is for a guest, who has no account to consent with."""
        ...

    @property
    def allows_private_urls(self) -> bool: ...

    async def authorize(
        self, request: httpx.Request, credential: str | None = None, scheme: str | None = None
    ) -> bool:
        """Add a credential: this one, or else the one mapped to the URL. False if there is none."""
        ...

    async def authorize_if_signed_in(self, request: httpx.Request, sign_in: SignIn) -> bool:
        """Add the user's token for an MCP server. False if they have none that can be renewed."""
        ...

    async def discover(self, sign_in: SignIn, challenge: str) -> str:
        """Name the credential for an MCP server that answered 401, and make it if there is none."""
        ...

    async def rejected(self) -> bool:
        """Report a 401 for the last authorized request. True if a new token may succeed."""
        ...

    async def require(self, credential: str) -> None:
        """Check that a credential can be used, and get its token if it has one."""
        ...

    def secret(self, credential: str, field: str | None = None) -> str:
        """Return a value of a credential: by default its key, token or password."""
        ...

    def may_use(self, credential: str, url: httpx.URL) -> bool:
        """True if a credential may be used for a URL: it is mapped to it, or has no mappings."""
        ...

    def is_mapped(self, credential: str, url: httpx.URL) -> bool:
        """True if a mapping ties a credential to a URL, as it must where a model chooses both."""
        ...

    def hide(self, secret: str) -> None:
        """Mask a secret that came from elsewhere."""
        ...

    def masked(self, text: str, *, cut: bool = False) -> str:
        """Mask a text's secrets. If it was `cut`, also drop an end that could begin one."""
        ...
