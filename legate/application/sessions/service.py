"""Commands on sessions."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from legate.application.arguments import read_public_key, type_checked
from legate.application.context import AppContext
from legate.application.repositories.sessions import open_session
from legate.application.repositories.signing_key import store_key
from legate.application.results import ExactId, OnEvent, Result, checked_id, new_session_id
from legate.application.runs.approvals import NOTHING
from legate.application.runs.runner import Runner
from legate.application.sessions.erasure import Erasure, erase_chosen
from legate.application.sessions.fork import Fork, fork_session, import_session
from legate.application.sessions.queries import SessionQueries
from legate.application.sessions.replay import Exported, Replay, read_export, replay_all
from legate.application.sessions.state import set_state
from legate.application.sync import blocking, run_apart, run_blocking, threaded
from legate.application.views.diff import Comparison, align
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.session import commands
from legate.domain.session.state import Change, as_changes, canonical_state
from legate.domain.system_events import ExportMade
from legate.domain.validation import listed
from legate.domain.values import Json, canonical
from legate.formatting.text import is_content
from legate.models.base import Model
from legate.projections.records import SessionRow
from legate.store.commands import ensure
from legate.store.exports import Export
from legate.store.recorder import StreamRef


@type_checked
class Sessions(SessionQueries):
    def __init__(self, ctx: AppContext, runner: Runner) -> None:
        super().__init__(ctx, runner.shared_state)
        self._runner = runner

    async def resume_async(self, session_id: str, *, on_event: OnEvent | None = None) -> Result:
        """Go on with a run that was interrupted or suspended. A finished one gives its result."""
        name = self._find(session_id, to_change=True).name
        return await self._runner.resume(name, on_event)

    async def cancel_async(self, session_id: str) -> Result:
        """End the unfinished run, in whichever process it is, and the calls that wait for approval.

        It returns once the run has ended, which a write that has begun holds up.
        """
        return await self._runner.cancel(self._find(session_id, to_change=True).name)

    async def set_state_async(
        self, session_id: str, values: Mapping[str, Any], *, unset: Sequence[str] = ()
    ) -> dict[str, Json]:
        """Set and remove keys, from the next run on. Returns the whole state."""
        name = self._find(session_id, to_change=True).name
        mask = self._ctx.masker()
        gone = canonical_state(dict.fromkeys(listed(unset)), mask)
        removals = (Change(op="delete", key=key) for key in gone)
        changes = [*removals, *as_changes(canonical_state(values, mask))]
        session = await set_state(self._runner, name, changes)
        return deepcopy(dict(self._scopes.whole_state(session)))

    async def assign_async(self, session_id: str, user_id: str) -> SessionRow:
        """Hand a session that has no user to one, as when a guest signs in."""
        name, user = self._find(session_id, to_change=True).name, checked_id("user", user_id)
        await self._ctx.execute(
            open_session(self._ctx.log, name), lambda s: commands.assign(s, user)
        )
        return await self.get_async(ExactId(name))

    def replay(
        self,
        *sessions: str | Exported,
        current: bool = False,
        rules: bool = False,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> Replay:
        """Run sessions again from their events: those with these ids or paths, or else all.

        With `current`, today's definitions, tool schemas and prompts stand in for the recorded
        ones. `rules` does that too, and runs today's approval rules and callbacks. No model or tool
        is called either way.
        """
        wanted = [self._to_replay(each) if isinstance(each, str) else each for each in sessions]
        return replay_all(
            self._ctx, wanted or self._ctx.log.names("session"), current, on_progress, rules=rules
        )

    async def fork_async(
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
        asked = Fork(source, at, named, input, result, model, allow_writes, recorded_tools)
        return await fork_session(self._runner, asked, on_event)

    def diff(self, a: str, b: str) -> Comparison:
        """Two sessions' inputs, calls, results and answers, aligned."""
        one, other = self._find(a), self._find(b)
        pairs = align(self._ctx.log.read(one), self._ctx.log.read(other))
        identical = all(pair.same for pair in pairs)
        return Comparison(a=one.name, b=other.name, identical=identical, pairs=pairs)

    def export(self, session_id: str, format: Literal["json", "html"] = "json") -> str:
        """The session as one signed JSON document, or as a page to read. Save it as UTF-8."""
        if format not in ("json", "html"):
            raise ConfigurationError(f"an export's format is json or html, not {format!r}")
        export = Export.of(self._ctx.log, self._find(session_id), store_key(self._ctx))
        run_blocking(self._audit_export(export, format))
        if format == "json":
            return export.to_text()
        from legate.application.views.html_export import render_html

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
        run_blocking(import_session(self._runner, export, events, name))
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

    resume = blocking(resume_async)
    assign = blocking(assign_async)
    cancel = blocking(cancel_async)
    set_state = blocking(set_state_async)
    fork = blocking(fork_async)
    replay_async = threaded(replay)
    diff_async = threaded(diff)
    export_async = threaded(export)
    import_file_async = threaded(import_file)
    delete_async = threaded(delete)

    async def _audit_export(self, export: Export, format: str) -> None:
        name, events = os.urandom(16).hex(), len(export.events)
        made = ExportMade(name=name, stream=export.stream_id, events=events, format=format)
        await ensure(self._ctx.log, "export", name, lambda: made, await self._ctx.actor_id())

    def _to_replay(self, reference: str) -> StreamRef:
        try:
            return self._find(reference)
        except NotFoundError:
            if is_content(reference):
                raise NotFoundError("give an export as a Path, not as its text") from None
            if not reference.lower().endswith(".json"):
                raise
        raise NotFoundError(f"unknown session {reference!r}; give a file as Path({reference!r})")
