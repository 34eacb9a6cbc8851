"""The credentials that tools and the masker use, read from the log with no need for SQLAlchemy."""

from legate import forks
from legate.auth.credentials import secrets_in
from legate.domain.credentials import AuthRegistry, AuthStarted, CredentialStored
from legate.domain.events import DomainEvent
from legate.store import vault
from legate.store.commands import Decide, execute
from legate.store.log import Log
from legate.store.stream import Stream

_NAME = "auth"


class Keyring:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._stream: Stream[AuthRegistry] | None = None
        self._values: dict[str, dict[str, str]] = {}
        self._reading = forks.lock()

    def registry(self) -> AuthRegistry:
        """Return a copy of the aggregate, with all that any process has committed."""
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
        """Return a credential's values, with `ENV:NAME` unresolved. Empty once destroyed."""
        if (found := self._values.get(credential.secret)) is None:
            found = vault.read(self._log, ("credential", credential.secret)) or {}
            self._values[credential.secret] = found
        return found

    def secrets(self) -> list[str]:
        """Return every secret that is to be masked."""
        credentials = self.registry().credentials.values()
        return [secret for each in credentials for secret in secrets_in(self.values(each))]

    async def change(self, decide: Decide[AuthRegistry], actor_id: str) -> None:
        """Run a command on the registry, whose stream begins with the first one."""
        stream = Stream(self._log, "auth", _NAME, AuthRegistry())

        def events(registry: AuthRegistry) -> list[DomainEvent]:
            first = [] if stream.version else [AuthStarted(name=_NAME)]
            return [*first, *decide(registry)]

        await execute(stream, events, actor_id)
