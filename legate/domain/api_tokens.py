"""The Principal aggregate: someone who may call a server, and in what role."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.validation import unknown

Role = Literal["auditor", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each role may do all that those before it may."""

_NAME = re.compile(r"\w[\w.@-]{0,63}")


class PrincipalCreated(DomainEvent):
    """`token_hash` is the SHA-256 of the token, which is random and is not kept."""

    topic = "principal.created"
    name: str
    role: Role
    token_hash: str


class PrincipalRevoked(DomainEvent):
    topic = "principal.revoked"


@dataclass
class Principal:
    latest: PrincipalCreated | None = None
    revoked: bool = False

    @property
    def active(self) -> PrincipalCreated | None:
        return None if self.revoked else self.latest

    def create(self, name: str, role: Role, token_hash: str) -> list[DomainEvent]:
        """Issue a token. The name of a revoked one may be used again."""
        if role not in ROLES:
            raise ConfigurationError(unknown("role", role, ROLES))
        if not _NAME.fullmatch(name):
            raise ConfigurationError(
                "a token's name has 1 to 64 letters, digits, '_', '.', '@' and '-'"
            )
        if self.active:
            raise ConflictError(
                f"there is already a token {name!r}; revoke it, or use another name"
            )
        return [PrincipalCreated(name=name, role=role, token_hash=token_hash)]

    def revoke(self, name: str, others: Iterable[str]) -> list[DomainEvent]:
        """Revoke the token. If there is none, the error suggests a name from `others`."""
        if not self.active:
            raise NotFoundError(unknown("token", name, others))
        return [PrincipalRevoked()]

    def evolve(self, event: DomainEvent) -> None:
        self.revoked = isinstance(event, PrincipalRevoked)
        if isinstance(event, PrincipalCreated):
            self.latest = event


def may(role: Role, needed: Role) -> bool:
    return ROLES.index(role) >= ROLES.index(needed)
