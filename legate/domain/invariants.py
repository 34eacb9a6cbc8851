"""Invariants: what must hold before and after a plan, at four scopes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from legate.domain.events import DomainEvent
from legate.domain.values import Frozen, digest

InvariantScope = Literal["global", "project", "action", "plan"]
"""From the widest to the most specific."""


class Invariant(Frozen):
    """`owner` is its project, action or plan."""

    text: str
    scope: InvariantScope
    owner: str = ""
    check: str | None = None
    non_overridable: bool = False

    @property
    def subject(self) -> str:
        """Invariants are about the same thing if they differ only in case and spaces."""
        return " ".join(self.text.casefold().split())

    @property
    def id(self) -> str:
        return digest([self.scope, self.owner, self.subject])[:8]


class Enforced(Frozen):
    """An invariant in force, and those of other scopes that it has won over."""

    invariant: Invariant
    over: tuple[Invariant, ...] = ()

    @property
    def reason(self) -> str:
        own = self.invariant
        scope = f"{own.scope} scope" + ", not overridable" * own.non_overridable
        return scope + "".join(f", over the {other.scope} one" for other in self.over)


class InvariantAdded(DomainEvent):
    """It replaces one of its scope with the same subject."""

    topic = "invariant.added"
    name: str
    invariant: Invariant


class InvariantRemoved(DomainEvent):
    topic = "invariant.removed"
    invariant: Invariant


@dataclass
class InvariantSet:
    """Those of one scope and owner, by id."""

    active: dict[str, Invariant] = field(default_factory=dict)

    def evolve(self, event: DomainEvent) -> None:
        if isinstance(event, InvariantAdded):
            self.active[event.invariant.id] = event.invariant
        elif isinstance(event, InvariantRemoved):
            del self.active[event.invariant.id]


def set_name(scope: InvariantScope, owner: str) -> str:
    return f"{scope}:{owner}" if owner else scope


def reconcile(invariants: Iterable[Invariant]) -> tuple[Enforced, ...]:
    """Of those with one subject the most specific wins, unless one is not overridable."""
    rivals: dict[str, list[Invariant]] = {}
    for each in invariants:
        rivals.setdefault(each.subject, []).append(each)
    ranked = (sorted(group, key=_strength, reverse=True) for group in rivals.values())
    return tuple(Enforced(invariant=winner, over=tuple(rest)) for winner, *rest in ranked)


def _strength(invariant: Invariant) -> tuple[bool, int]:
    return invariant.non_overridable, get_args(InvariantScope).index(invariant.scope)
