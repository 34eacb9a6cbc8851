"""Owning a session for the length of a run."""

from __future__ import annotations

import asyncio
import os
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from legate.application.core import Core
from legate.application.recording import Listener, OnEvent, SessionPen
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.events import (
    BestEffort,
    Blueprint,
    DomainEvent,
    RunFinished,
    RunStarted,
    SessionStarted,
    Status,
)
from legate.domain.messages import Usage
from legate.domain.session import Session
from legate.domain.state import Change, canonical_state
from legate.domain.values import Json, canonical
from legate.models.base import Model, OnText
from legate.runtime.effects import Caller, Effects
from legate.runtime.journal import Journal
from legate.runtime.masking import Masker
from legate.runtime.planner import Planner
from legate.runtime.requests import RollingDigest
from legate.runtime.run import BEHAVIOUR, close_interrupted, drive
from legate.store.log import Stream
from legate.tools.tool import Tool

_MAX_ID_CHARS = 256
_CACHED_SESSIONS = 1024
_CACHED_BYTES = 128 * 1024 * 1024
_inside: ContextVar[tuple[Journal, ...]] = ContextVar(
    "runs that this code is a part of", default=()
)


@dataclass(frozen=True)
class Result:
    """How a run ended. `best_effort` says why its answer is less than a finished one, if it is."""

    answer: Any
    status: Status
    error_message: str | None
    session_id: str
    run_id: str
    usage: Usage
    best_effort: BestEffort | None = None
    pending: Sequence[Any] = ()

    @property
    def success(self) -> bool:
        return self.status == "success"


@dataclass(frozen=True)
class Question:
    text: str
    session_id: str
    user_id: str | None
    state: dict[str, Json]

    @classmethod
    def checked(
        cls, text: str, session_id: str | None, user_id: str | None, state: Mapping[str, Any] | None
    ) -> Question:
        if not isinstance(text, str):
            raise ConfigurationError(f"the input must be text, not {type(text).__name__}")
        if not text or text.isspace():
            raise ConfigurationError("the input is empty")
        if not isinstance(state, Mapping | None):
            raise ConfigurationError(f"state must be a dict, not {type(state).__name__}")
        return cls(
            canonical(text, "the input"),
            str(uuid.uuid4()) if session_id is None else _checked_id("session", session_id),
            None if user_id is None else _checked_id("user", user_id),
            canonical_state(state or {}),
        )


@dataclass(frozen=True)
class Cast:
    """A started agent: what is recorded of it, and the objects that do the work."""

    blueprint: Blueprint
    model: Model
    tools: Mapping[str, Tool]
    planner: Planner | None
    parse_output: Callable[[Json], Any] | None


@dataclass
class _Open:
    stream: Stream[Session]
    digests: RollingDigest = field(default_factory=RollingDigest)


class Runner:
    """Keeps recent sessions in memory, so that a turn costs the same however long its session."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self._cache: dict[str, _Open] = {}
        self._cached_bytes = 0
        self._caching = threading.Lock()

    async def run(
        self,
        cast: Cast,
        agent_version: int,
        question: Question,
        on_event: OnEvent | None,
        on_text: OnText | None,
    ) -> Result:
        core, session_id = self.core, question.session_id
        _refuse_own_session(session_id)
        actor_id = await core.log.actor_id(core.actor)
        async with core.log.locks.hold(session_id):
            opened = self._open(session_id)
            stream, mask = opened.stream, core.masker()
            session = stream.aggregate
            started = self._start_session(session, cast, question, mask)
            if session.run and not session.run.finished:
                await close_interrupted(
                    Journal(session, SessionPen(stream, actor_id)), opened.digests
                )
            listener = Listener(core, session_id, on_event, on_text)
            pen = SessionPen(stream, actor_id, listener if on_event else None)
            run = RunStarted(
                run_id=os.urandom(8).hex(),
                agent=cast.blueprint.definition.name,
                agent_version=agent_version,
                blueprint=cast.blueprint.digest,
                behaviour=BEHAVIOUR,
                input=mask(question.text),
                changes=() if started else _settings(canonical_state(question.state, mask)),
            )
            pen.stage([*started, *session.store(cast.blueprint), run])
            assert session.started
            effects = Effects(
                cast.blueprint.definition,
                cast.model,
                cast.tools,
                cast.planner,
                cast.parse_output,
                mask,
                Caller(session.started.app_name, session.started.user_id, session_id, stream.id),
                listener.text if on_text else None,
            )
            journal = Journal(session, pen)
            finished = await _to_the_end(journal, cast.blueprint, opened.digests, effects)
            self._keep(session_id, opened)
        typed = cast.parse_output and finished.status == "success"
        return Result(
            answer=effects.output if typed else finished.answer,
            status=finished.status,
            error_message=finished.error,
            session_id=session_id,
            run_id=run.run_id,
            usage=journal.run.usage,
            best_effort=finished.best_effort,
        )

    def _start_session(
        self, session: Session, cast: Cast, question: Question, mask: Masker
    ) -> list[DomainEvent]:
        app_name = self.core.settings.app_name
        if not (started := session.started):
            return [
                SessionStarted(
                    name=question.session_id,
                    app_name=app_name,
                    agent=cast.blueprint.definition.name,
                    user_id=question.user_id,
                    state=canonical_state(question.state, mask),
                )
            ]
        if started.app_name != app_name:
            raise ConflictError(
                f"session {started.name!r} belongs to the application {started.app_name!r}; "
                "set app_name or LEGATE_APP_NAME to that"
            )
        if question.user_id not in (None, started.user_id):
            raise ConflictError(
                f"session {started.name!r} is not a session of {question.user_id!r}"
            )
        return []

    def _open(self, session_id: str) -> _Open:
        """It leaves the cache, and returns only after a run that has ended cleanly."""
        with self._caching:
            if opened := self._cache.pop(session_id, None):
                self._cached_bytes -= opened.stream.size
        if not opened:
            return _Open(Stream(self.core.log, "session", session_id, Session()))
        opened.stream.refresh()
        return opened

    def _keep(self, session_id: str, opened: _Open) -> None:
        with self._caching:
            self._cache[session_id] = opened
            self._cached_bytes += opened.stream.size
            while len(self._cache) > 1 and (
                len(self._cache) > _CACHED_SESSIONS or self._cached_bytes > _CACHED_BYTES
            ):
                self._cached_bytes -= self._cache.pop(next(iter(self._cache))).stream.size


async def _to_the_end(
    journal: Journal, blueprint: Blueprint, digests: RollingDigest, effects: Effects
) -> RunFinished:
    """Drive the run in a task of its own, so that a cancelled caller still leaves it finished."""

    async def run() -> RunFinished:
        _inside.set((*_inside.get(), journal))
        return await drive(journal, blueprint, digests, effects)

    task = asyncio.create_task(run())
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        journal.stop("cancelled")
        await task
        raise


def _refuse_own_session(session_id: str) -> None:
    for journal in _inside.get():
        started = journal.session.started
        if started and started.name == session_id and not journal.run.finished:
            raise ConflictError(f"a tool cannot ask in {session_id!r}, which waits for that tool")


def _checked_id(kind: str, value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= _MAX_ID_CHARS and value.isprintable()):
        raise ConfigurationError(
            f"a {kind} id is text of 1 to {_MAX_ID_CHARS} printable characters"
        )
    return value


def _settings(state: dict[str, Json]) -> tuple[Change, ...]:
    return tuple(Change(op="set", key=key, value=value) for key, value in state.items())
