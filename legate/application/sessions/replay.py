"""Replay sessions from the store or from exported files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from legate.application.binding.blueprints import todays_blueprint
from legate.application.binding.replays import replay_environment, todays_code
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.application.sync import run_apart
from legate.domain.errors import IntegrityError, LegateError
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.values import Frozen, digest
from legate.domain.verification import Divergence
from legate.runtime.environment import BoundAgent, LiveEnvironment
from legate.runtime.replay.runs import Today, replay
from legate.store.exports import Export as Export
from legate.store.recorder import StreamRef
from legate.store.rows import Recorded

Exported = os.PathLike[str] | bytes
"""An exported file, or its content."""

_OF_A_SESSION = (e.ContentStored, *e.WITHIN_A_SESSION)


class Replay(Frozen):
    """How many `sessions` were replayed, and how many of them were `identical`."""

    ok: bool
    """True only if nothing diverged. `bool(replay)` is the same."""
    sessions: int
    identical: int
    divergences: list[Divergence]
    unchecked: list[str] = []
    """The rules and callbacks whose recorded outcomes stood, as they need what a replay lacks."""

    @classmethod
    def of(
        cls, sessions: int, divergences: list[Divergence], unchecked: Sequence[str] = ()
    ) -> Self:
        identical = sessions - len(divergences)
        return cls(
            ok=not divergences,
            sessions=sessions,
            identical=identical,
            divergences=divergences,
            unchecked=[*unchecked],
        )

    def __bool__(self) -> bool:
        return self.ok


def replay_all(
    ctx: AppContext,
    wanted: Sequence[StreamRef | Exported],
    current: bool,
    on_progress: Callable[[int, int], object] | None = None,
    spec: AgentSpec | None = None,
    rules: bool = False,
) -> Replay:
    todays: dict[str, Blueprint] = {}
    code: dict[str, BoundAgent] = {}
    opened = AsyncExitStack()

    def instead(recorded: Blueprint) -> Blueprint:
        if recorded.digest not in todays:
            todays[recorded.digest] = todays_blueprint(ctx, recorded, spec)
        return todays[recorded.digest]

    def environment(blueprint: Blueprint, session: Session) -> LiveEnvironment:
        if blueprint.digest not in code:
            code[blueprint.digest] = todays_code(ctx, blueprint, spec)
        made = replay_environment(ctx, code[blueprint.digest], session)
        opened.push_async_callback(made.dependencies.aclose)
        return made

    today = Today(instead, environment if rules else None) if current or rules else None

    async def replay_each() -> list[Divergence]:
        found = []
        for done, each in enumerate(wanted, 1):
            events: Iterable[Recorded]
            if isinstance(each, StreamRef):
                name, events = each.name, ctx.log.read(each)
            else:
                export, events = await read_export(each)
                name = export.session_id
            async with opened:
                if divergence := await replay(name, (r.event for r in events), today):
                    found.append(divergence)
            if on_progress:
                on_progress(done, len(wanted))
        return found

    divergences = run_apart(replay_each())
    return Replay.of(len(wanted), divergences, sorted(today.unchecked) if today else ())


def parse_export(exported: Exported) -> tuple[Export, str]:
    """Parse an export, and return it with a name for it in errors."""
    if isinstance(exported, bytes):
        return Export.parse(exported, "the export"), "the export"
    return Export.read(Path(exported)), str(exported)


async def read_export(
    exported: Exported, public_key: str | None = None
) -> tuple[Export, list[Recorded]]:
    """Read and verify an export. Anyone can sign one, so its events must also make a session."""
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
