"""Repeat in a backup the erasures and revocations that the store has had since it was made."""

from typing import NamedTuple

from legate.application.actors import actor_name
from legate.domain.api_tokens import Principal, PrincipalRevoked
from legate.store.backups import Revocations
from legate.store.commands import actor_id, execute
from legate.store.log import Log
from legate.store.stream import Stream
from legate.store.tombstones import erase_stream


class Carried(NamedTuple):
    """The names of what was erased or revoked again."""

    sessions: list[str]
    tokens: list[str]
    has_erased: bool
    """True if any stream was erased, be it a session, a user's state or a secret."""


async def carry_over(backup: Log, since: Revocations) -> Carried:
    erased = [name for each in since.erased if (name := backup.recorder.name_of(each))]
    for name in erased:
        await erase_stream(backup, name, await actor_id(backup, actor_name()))
    tokens = []
    for name in backup.names("principal"):
        stream = Stream(backup, "principal", name.name, Principal())
        if stream.aggregate.active and since.tokens.get(name.stream_id, 0) > stream.version:
            actor = await actor_id(backup, actor_name())
            await execute(stream, lambda _: [PrincipalRevoked()], actor)
            tokens.append(name.name)
    sessions = sorted(name.name for name in erased if name.kind == "session")
    return Carried(sessions, tokens, bool(erased))
