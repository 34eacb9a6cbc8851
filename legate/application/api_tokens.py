"""API tokens. A token is shown once, and only its hash is kept."""

import builtins
import hashlib
import hmac
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from legate import forks
from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.results import checked_id
from legate.application.sync import blocking, threaded
from legate.domain.api_tokens import (
    ROLES,
    UNNAMED,
    Principal,
    PrincipalCreated,
    Role,
    check_name,
    check_role,
)
from legate.domain.errors import ConfigurationError, IntegrityError
from legate.domain.events import DomainEvent
from legate.domain.session.accounts import account_of
from legate.domain.values import Frozen, canonical
from legate.store import vault
from legate.store.log import Log
from legate.store.recorder import StreamRef
from legate.store.rows import to_datetime
from legate.store.stream import Stream
from legate.threads import finish_in_thread

_TOKEN = re.compile(r"lgt_([0-9a-f]{32})_[\w-]{43}", re.ASCII)
_MAX_AGE = timedelta(days=3653)


class TokenRow(Frozen):
    name: str
    role: Role
    revoked: bool
    created_at: datetime
    created_by: str
    user_id: str | None = None
    agents: tuple[str, ...] = ()
    expires_at: datetime | None = None


class TokenHolder(Frozen):
    name: str
    role: Role
    user_id: str | None = None
    agents: tuple[str, ...] = ()
    expires_at: datetime | None = None


class IssuedToken(TokenHolder):
    token: str


@type_checked
class ApiTokens:
    """Create, list and revoke tokens. A token's commands are recorded as `token:NAME`."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._known: dict[str, Stream[Principal]] = {}
        self._reading = forks.lock()

    async def create_async(
        self,
        name: str | None = None,
        role: Role | None = None,
        *,
        user_id: str | None = None,
        agents: Sequence[str] = (),
        expires: timedelta | None = None,
    ) -> IssuedToken:
        """Issue a token, which is not shown again. The name of a revoked one may be used again.

        One of the role `user` talks only to `agents`, as `user_id`, and `expires`. It needs no
        name, so that a host can make one for each sign-in.
        """
        if role is None:
            raise ConfigurationError(f"a token needs a role: one of {', '.join(ROLES)}")
        check_role(role)
        if isinstance(agents, str):
            raise ConfigurationError(f"agents is a list of names, such as [{agents!r}]")
        if expires is not None and not timedelta(0) < expires <= _MAX_AGE:
            raise ConfigurationError("a token expires after more than no time, and within 10 years")
        if user_id is not None:
            checked_id("user", user_id)
        if name is None and role == "user":
            name = _prefix_for(user_id or "") + secrets.token_hex(8)
        else:
            check_name(name := name or "")
        stream, secret, now = self._open(name), secrets.token_urlsafe(32), datetime.now(UTC)
        holder = TokenHolder(
            name=name,
            role=role,
            user_id=user_id,
            agents=tuple(canonical([*agents], "agents")),
            expires_at=now + expires if expires else None,
        )

        def token() -> str:  # A new stream's id changes if another writer takes its name first.
            return f"lgt_{stream.id}_{secret}"

        def create(known: Principal) -> builtins.list[DomainEvent]:
            return known.create(PrincipalCreated(**dict(holder), token_hash=_hash(token())), now)

        await self._ctx.execute(stream, create)
        await self._forget_consents(name)  # A run of a revoked namesake may have asked since.
        return IssuedToken(**dict(holder), token=token())

    async def revoke_async(self, name: str) -> None:
        """Have every server of the store refuse a token, from the next request on.

        The consents that were given through it are destroyed.
        """
        active = [row.name for row in await self.list_async() if not row.revoked]
        await self._ctx.execute(self._open(name), lambda known: known.revoke(name, active))
        await self._forget_consents(name)

    def list(self, *, user_id: str | None = None) -> builtins.list[TokenRow]:
        """Return the named tokens, or all of one user's, in order of name. Revoked ones too."""
        log = self._ctx.log
        streams = _named(log) if user_id is None else tokens_of(log, user_id)
        return [self._row(stream) for stream in streams]

    def holder(self, token: str) -> TokenHolder | None:
        """Return whose token this is, or None if it is unknown, revoked or expired."""
        if not (match := _TOKEN.fullmatch(token)):
            return None
        with self._reading:
            if stream := self._known.get(match[1]):
                stream.refresh()
            elif (name := self._ctx.log.recorder.name_of(match[1])) and name.kind == "principal":
                stream = self._open(name.name)
                if not name.name.startswith(UNNAMED):  # Those have no bound on their number.
                    self._known[match[1]] = stream
            active = stream.aggregate.active if stream else None
        is_valid = active and not active.has_expired(datetime.now(UTC))
        if active and is_valid and hmac.compare_digest(active.token_hash, _hash(token)):
            return TokenHolder(**active.model_dump(include=set(TokenHolder.model_fields)))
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
            user_id=event.user_id,
            agents=event.agents,
            expires_at=event.expires_at,
        )

    def _open(self, name: str) -> Stream[Principal]:
        return Stream(self._ctx.log, "principal", canonical(name), Principal())


def tokens_of(log: Log, user_id: str) -> list[StreamRef]:
    """The streams of a user's tokens, in order of name."""
    found = log.names("principal", _prefix_for(user_id))
    for stream in _named(log):
        with suppress(IntegrityError):  # Another's damaged token must not stop an erasure.
            if getattr(next(log.read(stream, page=1)).event, "user_id", None) == user_id:
                found.append(stream)
    return sorted(found, key=lambda stream: stream.name)


def _named(log: Log) -> list[StreamRef]:
    condition = "kind = 'principal' AND substr(name, 1, ?) <> ? ORDER BY name"
    return log.recorder.names(condition, len(UNNAMED), UNNAMED)


def _prefix_for(user_id: str) -> str:
    return f"{UNNAMED}{_hash(canonical(user_id))[:24]}."


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
