"""The Principal aggregate: someone who may call a server, and in what role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.validation import unknown

Role = Literal["user", "auditor", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each role may do all that those before it may, except that an auditor talks to no agent."""

UNNAMED = "user:"
"""How the name that is made up for a user's token begins. No chosen name has a colon."""

_NAME = re.compile(r"\w[\w.@-]{0,63}")


class PrincipalCreated(DomainEvent):
    """`token_hash` is the SHA-256 of the token, which is random and is not kept."""

    topic = "principal.created"
    name: str
    role: Role
    token_hash: str
    user_id: str | None = None
    agents: tuple[str, ...] = ()
    expires_at: datetime | None = None

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class PrincipalRevoked(DomainEvent):
    topic = "principal.revoked"


@dataclass
class Principal:
    latest: PrincipalCreated | None = None
    revoked: bool = False

    @property
    def active(self) -> PrincipalCreated | None:
        return None if self.revoked else self.latest

    def create(self, token: PrincipalCreated, now: datetime) -> list[DomainEvent]:
        """Issue a token. The name of a revoked or expired one may be used again."""
        if token.role == "user" and not (token.user_id and token.agents and token.expires_at):
            raise ConfigurationError(
                "a token of the role user needs a user id, at least one agent and an expiry"
            )
        if token.role != "user" and (token.user_id or token.agents):
            raise ConfigurationError("only a token of the role user has a user id and agents")
        if self.active and not self.active.has_expired(now):
            raise ConflictError(
                f"there is already a token {token.name!r}; revoke it, or use another name"
            )
        if self.latest and self.latest.user_id != token.user_id:  # An erasure takes all of a name.
            raise ConflictError(f"the name {token.name!r} was someone else's; use another")
        return [token]

    def revoke(self, name: str, others: Iterable[str]) -> list[DomainEvent]:
        """Revoke the token. If there is none, the error suggests a name from `others`."""
        if not self.active:
            raise NotFoundError(unknown("token", name, others))
        return [PrincipalRevoked()]

    def evolve(self, event: DomainEvent) -> None:
        self.revoked = not isinstance(event, PrincipalCreated)  # Or erased.
        if isinstance(event, PrincipalCreated):
            self.latest = event


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ConfigurationError(
            "a token's name has 1 to 64 letters, digits, '_', '.', '@' and '-'"
        )


def check_role(role: Role) -> None:
    if role not in ROLES:
        raise ConfigurationError(unknown("role", role, ROLES))


def may(role: Role, needed: Role) -> bool:
    if needed == "user":
        return role != "auditor"
    return ROLES.index(role) >= ROLES.index(needed)
