"""The command handler: decide on an aggregate, append, and decide again after a conflict."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from legate.domain.events import DomainEvent
from legate.domain.system_events import ActorRegistered
from legate.store.log import Log
from legate.store.recorder import Conflict, Kind
from legate.store.stream import Aggregate, Events, Stream, append

A = TypeVar("A", bound=Aggregate)

Decide = Callable[[A], Sequence[DomainEvent]]
"""A command: the events that an aggregate's state calls for. It raises to refuse."""


async def execute(
    stream: Stream[A],
    decide: Decide[A],
    actor_id: str | None,
    *,
    along: Sequence[tuple[Stream[Any], Decide[Any]]] = (),
    sync: bool = True,
) -> Sequence[DomainEvent]:
    """Append the events that `decide` gives, apply them to the aggregate, and return them.

    If another writer came first, the streams catch up and all is decided again. The commands
    `along` are decided after the first, and commit with it. With no `actor_id`, the stream is
    its own actor.
    """
    commands = [(stream, decide), *along]
    while True:
        decided = [(each, command(each.aggregate)) for each, command in commands]
        try:
            await append(decided, actor_id or stream.id, sync)
        except Conflict:
            for each, _ in commands:
                each.catch_up()
        else:
            return decided[0][1]


async def ensure(
    log: Log, kind: Kind, name: str, first: Callable[[], DomainEvent], actor_id: str | None
) -> Stream[Events]:
    """Open a stream, and begin it with the event `first()` if it is new."""
    stream = Stream(log, kind, name, Events())
    await execute(stream, lambda known: [] if known else [first()], actor_id, sync=kind != "actor")
    return stream


async def actor_id(log: Log, name: str) -> str:
    """The opaque id that stands for an actor in headers, registered on first use."""
    if name not in log.actor_ids:
        stream = await ensure(log, "actor", name, lambda: ActorRegistered(name=name), None)
        log.actor_ids[name] = stream.id
    return log.actor_ids[name]
