"""API tokens. A token is shown once, and only its hash is kept."""

import builtins
import hashlib
import hmac
import re
import secrets
from datetime import datetime

from legate import forks
from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.sync import blocking, threaded
from legate.domain.api_tokens import Principal, PrincipalCreated, Role
from legate.domain.session.accounts import account_of
from legate.domain.values import Frozen, canonical
from legate.store import vault
from legate.store.recorder import StreamRef
from legate.store.rows import to_datetime
from legate.store.stream import Stream
from legate.threads import finish_in_thread

_TOKEN = re.compile(r"lgt_([0-9a-f]{32})_[\w-]{43}", re.ASCII)


class TokenRow(Frozen):
    name: str
    role: Role
    revoked: bool
    created_at: datetime
    created_by: str


class TokenHolder(Frozen):
    name: str
    role: Role


class IssuedToken(TokenHolder):
    token: str


@type_checked
class ApiTokens:
    """Create, list and revoke tokens. A token's commands are recorded as `token:NAME`."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._known: dict[str, Stream[Principal]] = {}
        self._reading = forks.lock()

    async def create_async(self, name: str, role: Role) -> IssuedToken:
        """Issue a token, which is not shown again. The name of a revoked one may be used again."""
        stream, secret = self._open(name), secrets.token_urlsafe(32)

        def token() -> str:  # A new stream's id changes if another writer takes its name first.
            return f"lgt_{stream.id}_{secret}"

        await self._ctx.execute(stream, lambda known: known.create(name, role, _hash(token())))
        await self._forget_consents(name)  # A run of a revoked namesake may have asked since.
        return IssuedToken(name=name, role=role, token=token())

    async def revoke_async(self, name: str) -> None:
        """Have every server of the store refuse a token, from the next request on.

        The consents that were given through it are destroyed.
        """
        active = [row.name for row in await self.list_async() if not row.revoked]
        await self._ctx.execute(self._open(name), lambda known: known.revoke(name, active))
        await self._forget_consents(name)

    def list(self) -> builtins.list[TokenRow]:
        """Return every token in order of name, revoked ones too."""
        return [self._row(stream) for stream in self._ctx.log.names("principal")]

    def holder(self, token: str) -> TokenHolder | None:
        """Return whose token this is, or None if it is unknown or revoked."""
        if not (match := _TOKEN.fullmatch(token)):
            return None
        with self._reading:
            if stream := self._known.get(match[1]):
                stream.refresh()
            elif (name := self._ctx.log.recorder.name_of(match[1])) and name.kind == "principal":
                stream = self._known[match[1]] = self._open(name.name)
            active = stream.aggregate.active if stream else None
        if active and hmac.compare_digest(active.token_hash, _hash(token)):
            return TokenHolder(name=active.name, role=active.role)
        return None

    create = blocking(create_async)
    revoke = blocking(revoke_async)
    list_async = threaded(list)
    holder_async = threaded(holder)

    async def _forget_consents(self, name: str) -> None:
        log = self._ctx.log
        if entries := vault.starting_with(log, "user", account_of(f"token:{name}")):
            await vault.destroy(log, entries, await self._ctx.actor_id())
            await finish_in_thread(log.recorder.scrub)

    def _row(self, stream: StreamRef) -> TokenRow:
        log = self._ctx.log
        events = [*log.read(stream)]
        *_, (made, event) = ((r, r.event) for r in events if isinstance(r.event, PrincipalCreated))
        return TokenRow(
            name=stream.name,
            role=event.role,
            revoked=made is not events[-1],
            created_at=to_datetime(made.time),
            created_by=log.actor_name(made.actor_id),
        )

    def _open(self, name: str) -> Stream[Principal]:
        return Stream(self._ctx.log, "principal", canonical(name), Principal())


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
