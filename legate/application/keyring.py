"""The store's credentials, schemes and mappings, as they are now."""

import threading
from collections.abc import Callable, Sequence

from legate.application import vault
from legate.auth.credentials import secrets_in
from legate.domain.auth import AuthRegistry, AuthStarted, CredentialStored
from legate.domain.events import DomainEvent
from legate.store.log import Log
from legate.store.stream import Stream, change

_NAME = "auth"


class Keyring:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._stream: Stream[AuthRegistry] | None = None
        self._values: dict[str, dict[str, str]] = {}
        self._reading = threading.Lock()

    def registry(self) -> AuthRegistry:
        """A copy, with all that any process has committed."""
        with self._reading:
            if self._stream:
                self._stream.refresh()
            elif self._log.find("auth", _NAME):
                self._stream = Stream(self._log, "auth", _NAME, AuthRegistry())
            now = self._stream.aggregate if self._stream else AuthRegistry()
            for id in now.retired.intersection(list(self._values)):
                del self._values[id]
            return AuthRegistry(
                dict(now.credentials), dict(now.schemes), list(now.mappings), now.retired
            )

    def values(self, credential: CredentialStored) -> dict[str, str]:
        """As they were given, so `ENV:NAME` is not resolved. Empty once they are destroyed."""
        if (found := self._values.get(credential.secret)) is None:
            found = vault.read(self._log, ("credential", credential.secret)) or {}
            self._values[credential.secret] = found
        return found

    def secrets(self) -> list[str]:
        """All that is to be masked."""
        credentials = self.registry().credentials.values()
        return [secret for each in credentials for secret in secrets_in(self.values(each))]

    async def change(
        self, decide: Callable[[AuthRegistry], Sequence[DomainEvent]], actor_id: str
    ) -> None:
        def events(stream: Stream[AuthRegistry]) -> list[DomainEvent]:
            first = [] if stream.version else [AuthStarted(name=_NAME)]
            return [*first, *decide(stream.aggregate)]

        await change(lambda: Stream(self._log, "auth", _NAME, AuthRegistry()), events, actor_id)
