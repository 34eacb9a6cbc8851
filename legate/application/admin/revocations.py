"""Repeat in a backup the erasures and removals that the store has had since it was made."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, NamedTuple

from legate.application.actors import actor_name
from legate.application.keyring import Keyring
from legate.domain.agent.aggregate import AgentDefinition, AgentDeleted, AgentStarted, AgentStopped
from legate.domain.api_tokens import PrincipalRevoked
from legate.domain.change_plan.actions import ActionRemoved
from legate.domain.change_plan.resources import ResourceRemoved
from legate.domain.credentials import MappingCreated, MappingDeleted, SchemeCreated, SchemeDeleted
from legate.domain.errors import IntegrityError
from legate.domain.events import DomainEvent
from legate.domain.schedules import ScheduleRemoved
from legate.domain.subscriptions import SubscriptionRemoved
from legate.store.backups import Revocations
from legate.store.commands import actor_id, execute
from legate.store.log import Log, StreamMapper
from legate.store.recorder import Kind
from legate.store.stream import Events, Stream
from legate.store.tombstones import erase_stream

_REMOVALS: dict[Kind, DomainEvent] = {
    "subscription": SubscriptionRemoved(),
    "schedule": ScheduleRemoved(),
    "resource": ResourceRemoved(),
    "action": ActionRemoved(),
}

_logger = logging.getLogger("legate")


class Carried(NamedTuple):
    """The names of what was erased, revoked or removed again."""

    sessions: list[str]
    tokens: list[str]
    removed: list[str]
    """Each after its kind, as in `subscription crm`."""
    stopped_agents: list[str]
    has_erased: bool
    """True if any stream was erased, be it a session, a user's state or a secret."""


async def carry_over(backup: Log, since: Revocations) -> Carried:
    erased = [name for each in since.erased if (name := backup.recorder.name_of(each))]
    for name in erased:
        await erase_stream(backup, name, await actor_id(backup, actor_name()))
    tokens = [each async for each in _remove(backup, since, "principal", PrincipalRevoked())]
    removed = await _remove_mappings_and_schemes(backup, since)
    for kind, removal in _REMOVALS.items():
        removed += [f"{kind} {each}" async for each in _remove(backup, since, kind, removal)]
    deleted, stopped = await _delete_and_stop_agents(backup, since)
    removed += [f"agent {each}" for each in deleted]
    sessions = sorted(name.name for name in erased if name.kind == "session")
    return Carried(sessions, tokens, removed, stopped, bool(erased))


async def _remove(
    backup: Log, since: Revocations, kind: Kind, removal: DomainEvent
) -> AsyncIterator[str]:
    """Repeat a removal in each stream of a kind that has had it since, and yield their names."""
    for name in backup.names(kind):
        stream = Stream(backup, kind, name.name, Events(), whole=False)
        is_later = since.latest.get((stream.id, removal.topic), 0) > stream.version
        if is_later and stream.aggregate != [removal]:
            await _append(backup, stream, [removal])
            yield name.name


async def _delete_and_stop_agents(backup: Log, since: Revocations) -> tuple[list[str], list[str]]:
    """Return the agents that are deleted again, and those that are stopped again."""
    deleted, stopped = [], []
    for name in (each.name for each in backup.names("agent")):
        stream = Stream(backup, "agent", name, AgentDefinition(name))
        deleted_at, stopped_at, started_at = (
            since.latest.get((stream.id, each.topic), 0)
            for each in (AgentDeleted, AgentStopped, AgentStarted)
        )
        version, agent = stream.version, stream.aggregate
        if agent.exists and deleted_at > version:
            await _append(backup, stream, agent.delete())
            deleted.append(name)
        if not agent.stopped and stopped_at > max(version, deleted_at, started_at):
            await _append(backup, stream, [AgentStopped(name=name)])
            stopped.append(name)
    return deleted, stopped


async def _remove_mappings_and_schemes(backup: Log, since: Revocations) -> list[str]:
    """Delete those that were deleted since, unless the very same was made again."""
    keyring = Keyring(backup)
    registry = keyring.registry()
    unmapped, schemes = set[int](), set[str]()
    for event in _later_auth_events(backup, since):
        match event:
            case MappingDeleted(mapping=mapping) if mapping in registry.mappings:
                unmapped.add(registry.mappings.index(mapping))
            case MappingCreated(mapping=mapping) if mapping in registry.mappings:
                unmapped.discard(registry.mappings.index(mapping))
            case SchemeDeleted(name=name) if name in registry.schemes:
                schemes.add(name)
            case SchemeCreated(scheme=scheme) if scheme in registry.schemes.values():
                schemes.discard(scheme.name)
    mappings = [m for n, m in enumerate(registry.mappings) if n in unmapped or m.scheme in schemes]
    events: list[DomainEvent] = [MappingDeleted(mapping=each) for each in mappings]
    events += [SchemeDeleted(name=name) for name in sorted(schemes)]
    if events:
        await keyring.change(lambda _: events, await actor_id(backup, actor_name()))
    names = [f"mapping {each.pattern} of {each.credential}" for each in mappings]
    return names + [f"scheme {name}" for name in sorted(schemes)]


def _later_auth_events(backup: Log, since: Revocations) -> Iterator[DomainEvent]:
    """Open those that the backup lacks, with its key of the stream, which no rotation changes."""
    for name in backup.names("auth"):
        own = {row.state for row in backup.recorder.select_events(name.stream_id)}
        for row in since.auth:
            if row.originator_id != name.stream_id or row.state in own:
                continue
            mapper = StreamMapper(backup, name, row.originator_version - 1)
            try:
                yield mapper.to_domain_event(row).recorded.event
            except IntegrityError:
                _logger.warning(
                    "a later %s is damaged, and is not repeated; check `legate auth mappings list`",
                    row.topic,
                )


async def _append(backup: Log, stream: Stream[Any], events: Sequence[DomainEvent]) -> None:
    await execute(stream, lambda _: events, await actor_id(backup, actor_name()))
