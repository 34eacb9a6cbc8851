"""Replaying sessions from the store or from exported files."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from legate.application.blocking import run_apart
from legate.application.blueprints import todays_blueprint
from legate.application.core import Core
from legate.application.sources import Source
from legate.domain import events as e
from legate.domain.contents import Blueprint
from legate.domain.errors import IntegrityError, LegateError
from legate.domain.values import Frozen, digest
from legate.runtime.replay import Divergence, replay
from legate.store.exports import Export
from legate.store.recorder import Name
from legate.store.rows import Recorded

Exported = os.PathLike[str] | bytes
"""An exported file, or its content."""

_OF_A_SESSION = (e.ContentStored, e.RunEvent, e.SessionCopied, e.StateChanged, e.ScopeClashed)


class Replay(Frozen):
    """How many `sessions` were replayed, and how many of them were `identical`."""

    sessions: int
    identical: int
    divergences: list[Divergence]


def replay_all(
    core: Core,
    wanted: Sequence[Name | Exported],
    current: bool,
    on_progress: Callable[[int, int], object] | None = None,
    source: Source | None = None,
) -> Replay:
    todays: dict[str, Blueprint] = {}

    def instead(recorded: Blueprint) -> Blueprint:
        if recorded.digest not in todays:
            todays[recorded.digest] = todays_blueprint(core, recorded, source)
        return todays[recorded.digest]

    async def replay_each() -> list[Divergence]:
        found = []
        for done, each in enumerate(wanted, 1):
            events: Iterable[Recorded]
            if isinstance(each, Name):
                name, events = each.name, core.log.read(each)
            else:
                export, events = await read_export(each)
                name = export.session_id
            today = instead if current else None
            if divergence := await replay(name, (r.event for r in events), today):
                found.append(divergence)
            if on_progress:
                on_progress(done, len(wanted))
        return found

    divergences = run_apart(replay_each())
    identical = len(wanted) - len(divergences)
    return Replay(sessions=len(wanted), identical=identical, divergences=divergences)


def parse_export(exported: Exported) -> tuple[Export, str]:
    """The document, and what to call it."""
    if isinstance(exported, bytes):
        return Export.parse(exported, "the export"), "the export"
    return Export.read(Path(exported)), str(exported)


async def read_export(
    exported: Exported, public_key: str | None = None
) -> tuple[Export, list[Recorded]]:
    """A verified export. Anyone can sign a file, so its events must also make a session."""
    export, where = parse_export(exported)
    export.check(where, public_key)
    events = export.recorded()
    for recorded in events[1:]:
        event = recorded.event
        forged = isinstance(event, e.ContentStored) and digest(event.value) != event.digest
        if forged or not isinstance(event, _OF_A_SESSION):
            raise IntegrityError(f"{where}: event {recorded.seq} has no place in a session")
    try:
        await replay(export.session_id, (recorded.event for recorded in events))
    except LegateError:
        raise
    except Exception as error:
        raise IntegrityError(f"{where}: its events do not make a session ({error!r})") from None
    return export, events
