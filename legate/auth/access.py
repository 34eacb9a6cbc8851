"""What a tool call may use to reach the outside world. The application provides it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import httpx


class ConsentNeeded(BaseException):
    """A person must first visit `url`. Not an Exception, so that no tool's handler swallows it."""

    def __init__(self, credential: str, url: str) -> None:
        super().__init__(f"the credential {credential!r} needs a person's consent, at {url}")
        self.credential = credential
        self.url = url


class Access(Protocol):
    """One call's, on behalf of its agent and its user.

    Whatever it hands out is masked from then on, and its credential's name is added to `used`.
    A credential that cannot be used raises ToolAuthError or ConsentNeeded.
    """

    @property
    def used(self) -> list[str]: ...

    @property
    def allows_private_urls(self) -> bool: ...

    async def authorize(
        self, request: httpx.Request, credential: str | None = None, scheme: str | None = None
    ) -> bool:
        """Add a credential: this one, or else the one mapped to the URL. False if there is none."""
        ...

    async def rejected(self) -> bool:
        """The last request that was authorized got a 401. Says if a new token may do better."""
        ...

    async def require(self, credential: str) -> None:
        """Make sure, before anything is done, that the credential can be used."""
        ...

    def secret(self, credential: str, field: str | None = None) -> str:
        """A value of a credential: by default its key, token or password."""
        ...

    def may_sign(self, credential: str, url: httpx.URL) -> bool:
        """A credential that is mapped to any URL is for those alone."""
        ...

    def hide(self, secret: str) -> None:
        """Mask a secret that came from elsewhere."""
        ...

    def masked(self, text: str, *, cut: bool = False) -> str:
        """`text` without secrets. If it was `cut`, also without an end that could begin one."""
        ...
