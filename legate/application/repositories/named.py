"""Definitions that are stored by name, one stream each."""

from typing import TypeVar

from legate.application.context import AppContext
from legate.domain.change_plan.resources import Registered
from legate.domain.errors import NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.validation import unknown
from legate.store.log import Log
from legate.store.recorder import Kind
from legate.store.stream import Stream

E = TypeVar("E", bound=DomainEvent)


def registered(log: Log, kind: Kind, event: type[E]) -> dict[str, E]:
    """Return the definitions that have not been removed, by name."""
    streams = (Stream(log, kind, each.name, Registered(event), False) for each in log.names(kind))
    return {each.name.name: each.aggregate.current for each in streams if each.aggregate.current}


def find(log: Log, kind: Kind, event: type[E], name: str) -> E:
    if name not in (known := registered(log, kind, event)):
        raise NotFoundError(unknown(kind.replace("_", " "), name, known))
    return known[name]


def define(ctx: AppContext, kind: Kind, name: str, event: DomainEvent) -> None:
    """Append the event that defines or removes a name. The latest event wins."""
    stream = Stream(ctx.log, kind, name, Registered(DomainEvent), whole=False)
    ctx.execute_masked(stream, lambda _: [event])
