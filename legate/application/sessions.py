"""Commands on sessions."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from legate.application import copying
from legate.application.arguments import type_checked
from legate.application.audit import read_public_key, store_key
from legate.application.blocking import run_apart, run_blocking
from legate.application.comparing import Comparison, align
from legate.application.core import Core
from legate.application.erasing import Erasure, erase_chosen
from legate.application.keeping import listed
from legate.application.pending import NOTHING
from legate.application.recording import OnEvent, SessionPen
from legate.application.replaying import Exported, Replay, read_export, replay_all
from legate.application.results import Result, checked_id, new_session_id
from legate.application.running import Runner
from legate.application.session_queries import SessionQueries
from legate.domain.bookkeeping import ExportMade
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import StateChanged
from legate.domain.state import Change, as_changes, canonical_state, check_owned
from legate.domain.values import Json, canonical
from legate.models.base import Model
from legate.projections.records import SessionRow
from legate.store.exports import Export
from legate.store.recorder import Name
from legate.store.stream import ensure


@type_checked
class Sessions(SessionQueries):
    def __init__(self, core: Core, runner: Runner) -> None:
        super().__init__(core, runner.scopes)
        self._runner = runner

    def resume(self, session_id: str, *, on_event: OnEvent | None = None) -> Result:
        """Go on with a run that was interrupted or suspended. A finished one gives its result."""
        name = self._find(session_id, to_change=True).name
        return run_blocking(self._runner.resume(name, on_event))

    def cancel(self, session_id: str) -> Result:
        """End the unfinished run, in whichever process it is, and wait until it has ended."""
        return run_blocking(self._runner.cancel(self._find(session_id, to_change=True).name))

    def set_state(
        self, session_id: str, values: Mapping[str, Any], *, unset: Sequence[str] = ()
    ) -> dict[str, Json]:
        """Set and remove keys, from the next run on. It waits while a run is going on."""
        name = self._find(session_id, to_change=True).name
        mask = self._core.masker()
        gone = canonical_state(dict.fromkeys(listed(unset)), mask)
        removals = (Change(op="delete", key=key) for key in gone)
        changed = StateChanged(changes=(*removals, *as_changes(canonical_state(values, mask))))

        async def change() -> dict[str, Json]:
            async with self._runner.owners.own(name) as owned:
                if not (started := owned.session.started):
                    raise NotFoundError(f"session {name!r} has been erased")
                for key in (*gone, *values):
                    check_owned(key, started.user_id)
                pen = SessionPen(owned.stream, self._scopes, await self._core.actor_id())
                pen.stage([changed])
                await pen.commit(sync=True)
                return deepcopy(dict(self._scopes.whole_state(owned.session)))

        return run_blocking(change())

    def replay(
        self,
        *sessions: str | Exported,
        current: bool = False,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> Replay:
        """Run sessions again from their events: those with these ids or paths, or else all.

        With `current`, today's definitions, tool schemas and prompts stand in for the recorded
        ones. No model or tool is called either way.
        """
        wanted = [self._to_replay(each) if isinstance(each, str) else each for each in sessions]
        return replay_all(
            self._core, wanted or self._core.log.names("session"), current, on_progress
        )

    def fork(
        self,
        session_id: str,
        at: int,
        *,
        input: str | None = None,
        result: Any = NOTHING,
        model: str | Model | None = None,
        allow_writes: bool = False,
        recorded_tools: bool = False,
        new_id: str | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Copy the events up to `at` into a new session, and run on from there."""
        source, named = self._find(session_id), new_session_id(new_id)
        asked = copying.Fork(source, at, named, input, result, model, allow_writes, recorded_tools)
        return run_blocking(copying.fork(self._runner, asked, on_event))

    def diff(self, a: str, b: str) -> Comparison:
        """Two sessions' inputs, calls, results and answers, aligned."""
        one, other = self._find(a), self._find(b)
        pairs = align(self._core.log.read(one), self._core.log.read(other))
        identical = all(pair.same for pair in pairs)
        return Comparison(a=one.name, b=other.name, identical=identical, pairs=pairs)

    def export(self, session_id: str, format: Literal["json", "html"] = "json") -> str:
        """The session as one signed JSON document, or as a page to read. Save it as UTF-8."""
        if format not in ("json", "html"):
            raise ConfigurationError(f"an export's format is json or html, not {format!r}")
        export = Export.of(self._core.log, self._find(session_id), store_key(self._core))
        run_blocking(self._audit_export(export, format))
        if format == "json":
            return export.to_text()
        from legate.application.html_export import render_html

        return render_html(export)

    def import_file(
        self,
        file: str | Exported,
        *,
        new_id: str | None = None,
        public_key: str | os.PathLike[str] | None = None,
    ) -> SessionRow:
        """Verify an export, given by its path or as bytes, and add it as a session."""
        exported = Path(file) if isinstance(file, str) else file
        export, events = run_apart(read_export(exported, read_public_key(public_key)))
        name = checked_id("session", export.session_id if new_id is None else new_id)
        run_blocking(copying.import_session(self._runner, export, events, name))
        return self.get(name)

    def delete(
        self,
        session_id: str | None = None,
        *,
        user_id: str | None = None,
        older_than: timedelta | None = None,
        dry_run: bool = False,
    ) -> Erasure:
        """Erase one session, a user's, or those with no event for so long. It cannot be undone.

        Linked sessions go with their parents, and a user's `user:` state with the user.
        """
        if [session_id, user_id, older_than].count(None) != 2:
            raise ConfigurationError("give one of a session, a user and an age")
        if older_than is not None and not timedelta(0) <= older_than < timedelta(days=365_000):
            raise ConfigurationError("an age is from 0 to 1,000 years")
        idle_since = None if older_than is None else datetime.now(UTC) - older_than
        one = None if session_id is None else self._find(session_id, to_change=True)
        return erase_chosen(self._runner, one, canonical(user_id), idle_since, dry_run)

    async def _audit_export(self, export: Export, format: str) -> None:
        name, events = os.urandom(16).hex(), len(export.events)
        made = ExportMade(name=name, stream=export.stream_id, events=events, format=format)
        await ensure(self._core.log, "export", name, lambda: made, await self._core.actor_id())

    def _to_replay(self, reference: str) -> Name:
        try:
            return self._find(reference)
        except NotFoundError:
            if not reference.lower().endswith(".json"):
                raise
        raise NotFoundError(f"unknown session {reference!r}; give a file as Path({reference!r})")
