"""Invariants: what must hold before and after a plan, at four scopes."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from legate.domain.errors import ConfigurationError
from legate.domain.events import DomainEvent
from legate.domain.validation import text_of
from legate.domain.values import Frozen, digest

InvariantScope = Literal["global", "project", "action", "plan"]
"""From the widest to the most specific."""


class Invariant(Frozen):
    """A rule for plans. `owner` names the project, action or plan that it covers."""

    text: str
    scope: InvariantScope
    owner: str = ""
    check: str | None = None
    non_overridable: bool = False

    @property
    def subject(self) -> str:
        """The text without regard to case and spaces. Invariants with one subject are rivals."""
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
        parts = [f"{self.invariant.scope} scope"]
        if self.invariant.non_overridable:
            parts.append("not overridable")
        return ", ".join([*parts, *(f"over the {other.scope} one" for other in self.over)])


class InvariantAdded(DomainEvent):
    """An invariant is added, in place of any with the same scope and subject."""

    topic = "invariant.added"
    name: str
    invariant: Invariant


class InvariantRemoved(DomainEvent):
    topic = "invariant.removed"
    invariant: Invariant


@dataclass
class InvariantSet:
    """The aggregate of the invariants of one scope and owner, by id."""

    active: dict[str, Invariant] = field(default_factory=dict)

    def evolve(self, event: DomainEvent) -> None:
        if isinstance(event, InvariantAdded):
            self.active[event.invariant.id] = event.invariant
        elif isinstance(event, InvariantRemoved):
            del self.active[event.invariant.id]

    def add(self, *invariants: Invariant) -> list[InvariantAdded]:
        return [InvariantAdded(name=set_name(i.scope, i.owner), invariant=i) for i in invariants]

    def remove(self, id: str) -> list[InvariantRemoved]:
        """Remove an invariant, if it is in this set."""
        return [InvariantRemoved(invariant=self.active[id])] if id in self.active else []


def make_invariant(
    text: str, check: str | None, scope: InvariantScope, owner: str, non_overridable: bool = False
) -> Invariant:
    """Validate a new invariant."""
    if non_overridable and scope != "global":
        raise ConfigurationError("only a global invariant can be non-overridable")
    return Invariant(
        text=text_of(text, "an invariant"),
        check=None if check is None else text_of(check, "a check"),
        scope=scope,
        owner=owner,
        non_overridable=non_overridable,
    )


def set_name(scope: InvariantScope, owner: str) -> str:
    return f"{scope}:{owner}" if owner else scope


def reconcile(invariants: Iterable[Invariant]) -> tuple[Enforced, ...]:
    """Choose one invariant for each subject: a non-overridable one, or else the most specific."""
    rivals: dict[str, list[Invariant]] = {}
    for each in invariants:
        rivals.setdefault(each.subject, []).append(each)
    ranked = (sorted(group, key=_strength, reverse=True) for group in rivals.values())
    return tuple(Enforced(invariant=winner, over=tuple(rest)) for winner, *rest in ranked)


def _strength(invariant: Invariant) -> tuple[bool, int]:
    return invariant.non_overridable, get_args(InvariantScope).index(invariant.scope)
