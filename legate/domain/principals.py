"""The Principal aggregate: someone who may call a server, and in what role."""

from dataclasses import dataclass
from typing import Literal, get_args

from legate.domain.events import DomainEvent

Role = Literal["auditor", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""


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

    def evolve(self, event: DomainEvent) -> None:
        self.revoked = isinstance(event, PrincipalRevoked)
        if isinstance(event, PrincipalCreated):
            self.latest = event


def may(role: Role, needed: Role) -> bool:
    return ROLES.index(role) >= ROLES.index(needed)
