"""Secrets at rest: each entry is a stream of its own, whose key can be destroyed."""

import json
from collections.abc import Iterable

from legate.domain.credentials import SecretStored
from legate.domain.values import Json, to_json
from legate.store.commands import execute
from legate.store.log import Log
from legate.store.recorder import StreamRef
from legate.store.stream import Events, Stream
from legate.store.tombstones import erase_stream

Entry = tuple[str | None, ...]
"""An entry's name, which is stored unsealed until it is destroyed.

One that belongs to a user starts with "user" and the user's id, so that it is erased with them.
"""


def read(log: Log, entry: Entry) -> dict[str, Json] | None:
    name = log.find("secret", to_json(entry))
    last = name and log.recorder.last_row(name.stream_id)
    if not (name and last):
        return None
    *_, newest = log.read(name, last.originator_version - 1)
    return newest.event.values if isinstance(newest.event, SecretStored) else None


async def write(log: Log, entry: Entry, values: dict[str, Json], actor_id: str) -> None:
    stored = SecretStored(name=to_json(entry), values=values)
    await execute(Stream(log, "secret", stored.name, Events()), lambda _: [stored], actor_id)


def starting_with(log: Log, *start: str | None) -> list[StreamRef]:
    return log.names("secret", to_json(start)[:-1])


def containing(log: Log, part: str) -> list[StreamRef]:
    """The entries that have `part`, an id or a digest, anywhere in their names."""
    return log.recorder.names("kind = 'secret' AND replace(name, ?, '') <> name", to_json(part))


def entry_of(name: StreamRef) -> Entry:
    return tuple(json.loads(name.name))


async def destroy(log: Log, names: Iterable[StreamRef], actor_id: str) -> None:
    """Erase these entries. Call `Recorder.scrub` next, to clear their keys from the files."""
    for name in names:
        await erase_stream(log, name, actor_id)
