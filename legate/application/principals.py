"""Who may call a server. A token is shown once, and only its hash is kept."""

import builtins
import hashlib
import hmac
import re
import secrets
import threading
from datetime import datetime

from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.names import unknown
from legate.domain.principals import ROLES, Principal, PrincipalCreated, PrincipalRevoked, Role
from legate.domain.values import Frozen
from legate.store.rows import to_datetime
from legate.store.stream import Stream

_NAME = re.compile(r"\w[\w.@-]{0,63}")
_TOKEN = re.compile(r"lgt_([0-9a-f]{32})_[\w-]{43}", re.ASCII)


class TokenRow(Frozen):
    name: str
    role: Role
    revoked: bool
    created_at: datetime
    created_by: str


class IssuedToken(Frozen):
    name: str
    role: Role
    token: str


@type_checked
class Tokens:
    """What is done with a token is recorded under the actor `token:NAME`."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._known: dict[str, Stream[Principal]] = {}
        self._reading = threading.Lock()

    def create(self, name: str, role: Role) -> IssuedToken:
        """The name of a revoked token may be used again."""
        if role not in ROLES:
            raise ConfigurationError(unknown("role", role, ROLES))
        if not _NAME.fullmatch(name):
            raise ConfigurationError(
                "a token's name has 1 to 64 letters, digits, '_', '.', '@' and '-'"
            )
        stream = Stream(self._core.log, "principal", name, Principal())
        if stream.aggregate.active:
            raise ConflictError(
                f"there is already a token {name!r}; revoke it, or use another name"
            )
        token = f"lgt_{stream.id}_{secrets.token_urlsafe(32)}"
        self._commit(stream, PrincipalCreated(name=name, role=role, token_hash=_hash(token)))
        return IssuedToken(name=name, role=role, token=token)

    def list(self) -> builtins.list[TokenRow]:
        log, rows = self._core.log, []
        for name in log.names("principal"):
            events = builtins.list(log.read(name))
            *_, (made, event) = (
                (r, r.event) for r in events if isinstance(r.event, PrincipalCreated)
            )
            rows.append(
                TokenRow(
                    name=name.name,
                    role=event.role,
                    revoked=made is not events[-1],
                    created_at=to_datetime(made.time),
                    created_by=log.actor_name(made.actor_id),
                )
            )
        return rows

    def revoke(self, name: str) -> None:
        """It is refused from the next request on, by every server of the store."""
        active = [row.name for row in self.list() if not row.revoked]
        if name not in active:
            raise NotFoundError(unknown("token", name, active))
        self._commit(Stream(self._core.log, "principal", name, Principal()), PrincipalRevoked())

    def _holder(self, token: str) -> PrincipalCreated | None:
        if not (match := _TOKEN.fullmatch(token)):
            return None
        with self._reading:
            if stream := self._known.get(match[1]):
                stream.refresh()
            elif (name := self._core.log.recorder.name_of(match[1])) and name.kind == "principal":
                stream = Stream(self._core.log, "principal", name.name, Principal())
                self._known[match[1]] = stream
            active = stream.aggregate.active if stream else None
        return active if active and hmac.compare_digest(active.token_hash, _hash(token)) else None

    def _commit(
        self, stream: Stream[Principal], event: PrincipalCreated | PrincipalRevoked
    ) -> None:
        async def commit() -> None:
            stream.stage([event], await self._core.actor_id())
            await stream.commit(sync=True)

        run_blocking(commit())


def holder_of(tokens: Tokens, token: str) -> PrincipalCreated | None:
    return tokens._holder(token)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
