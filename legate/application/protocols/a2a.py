"""Runs as the tasks of the A2A protocol, whose context is their session.

A task cannot go on once it has ended, so each run is one. The first has its session's own id.
"""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from heapq import nlargest
from itertools import islice
from typing import NamedTuple, Self

from legate.application.actors import actor_name
from legate.application.context import AppContext
from legate.application.protocols.messages import (
    Messenger,
    Update,
    check_own,
    open_question,
    own_start,
)
from legate.application.queue.messages import ticket_for
from legate.application.repositories.sessions import read_session
from legate.application.results import Result, Ticket, new_request
from legate.application.runs.status import RunStatus, find_run, run_status, status_of
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.messages import Message
from legate.domain.session.accounts import account_of
from legate.domain.session.events import ToolDeferred, ToolJoined
from legate.domain.values import canonical
from legate.store.recorder import StreamRef

_LISTED = 200
_SEARCHED = 1000
_LATER_TASK = re.compile(r".*:[0-9a-f]{12}", re.DOTALL)


@dataclass(frozen=True)
class Task:
    """A run as A2A shows it. `result` is None while it is queued or runs."""

    id: str
    ticket: Ticket
    status: str
    result: Result | None
    input: str
    time: datetime

    @property
    def has_ended(self) -> bool:
        return self.status in ("success", "incomplete", "error", "cancelled")

    def as_begun(self) -> Self:
        """Return the task as still running, since a stream's first event must not end it."""
        return replace(self, status="running", result=None) if self.result else self


class _Run(NamedTuple):
    session: StreamRef
    id: str
    task_id: str
    updated_at: datetime


class Tasks:
    """The current actor's tasks with one agent. `get`, `at` and `recent` block on SQL."""

    def __init__(self, ctx: AppContext, messenger: Messenger, agent: str) -> None:
        self._ctx = ctx
        self._messenger = messenger
        self._agent = agent

    async def send(
        self, said: Message, message_id: str, context_id: str | None, task_id: str | None
    ) -> AsyncGenerator[Update, None]:
        """Return the updates of a message, which answers a task's question or starts a task."""
        key = ("a2a", actor_name(), self._agent, context_id or "", task_id or "", message_id)
        task = await asyncio.to_thread(self.get, task_id) if task_id else None
        waiting = None
        if task and context_id not in (None, task.ticket.session_id):
            raise ConfigurationError(f"task {task.id!r} is not in the context {context_id!r}")
        if _LATER_TASK.fullmatch(context_id or ""):
            raise ConfigurationError("the contextId has the form of a task's id, not a context's")
        session_id = task.ticket.session_id if task else context_id
        request = new_request(said.text, session_id, attachments=said.attachments)
        request = replace(request, account=account_of(actor_name()))
        asked = request.masked(self._ctx.masker())
        first = await ticket_for(
            self._ctx.log, key, self._agent, None if task else asked.text, asked.attachments
        )
        if task and not first:
            waiting = _waiting_for_answer(task)
            if request.attachments or self._messenger.screens_answers(self._agent):
                waiting = None
            else:
                request = replace(request, run_id=task.ticket.run_id)
        check_own(self._ctx, self._agent, request)
        return self._messenger.send(self._agent, request, key, waiting)

    def get(self, task_id: str) -> Task:
        for session_id in (task_id.rpartition(":")[0], task_id):
            if session := self._own(session_id):
                for run in self._runs(session):
                    if run.task_id == task_id:
                        return self._task(run)
        raise NotFoundError(f"this token has no task {task_id[:100]!r} with {self._agent!r}")

    def at(self, ticket: Ticket) -> Task:
        if session := self._ctx.log.find("session", ticket.session_id):
            for run in self._runs(session):
                if run.id == ticket.run_id:
                    return self._task(run)
        raise NotFoundError(f"session {ticket.session_id!r} has been erased")

    def recent(self, context_id: str | None) -> list[Task]:
        """Return the tasks that changed last, newest first, of one context or of all."""
        of_agent = {"agent": self._agent}
        rows = [] if context_id else self._ctx.queries.sessions(of_agent, limit=_SEARCHED)
        ids = [row.id for row in sorted(rows, key=lambda row: row.updated_at, reverse=True)]
        sessions = islice(filter(None, map(self._own, ids or [context_id or ""])), _LISTED)
        runs = (run for session in sessions for run in self._runs(session))
        tasks = []
        for run in nlargest(_LISTED, runs, key=lambda run: run.updated_at):
            with suppress(NotFoundError):  # It may be erased meanwhile.
                tasks.append(self._task(run))
        return tasks

    def _own(self, session_id: str) -> StreamRef | None:
        with suppress(NotFoundError):  # It may be erased meanwhile.
            session = self._ctx.log.find("session", canonical(session_id))
            return session if session and own_start(self._ctx, session, self._agent) else None
        return None

    def _runs(self, session: StreamRef) -> list[_Run]:
        times = self._ctx.queries.run_times(session.stream_id).items()
        return [
            _Run(session, run_id, f"{session.name}:{run_id}" if number else session.name, time)
            for number, (run_id, time) in enumerate(times)
        ]

    def _task(self, run: _Run) -> Task:
        row = find_run(self._ctx, run.session, run.id)
        found = status_of(self._ctx.log, run.session, row)
        if row.status == "cancelled":
            found = self._carried_on(run) or found
        if isinstance(found, Result) and found.status == "suspended":
            waits = found.pending or found.error_message or found.wakes_at
            found = found if waits else "running"  # It is decided.
        status, result = (found.status, found) if isinstance(found, Result) else (found, None)
        ticket = Ticket(run.session.name, run.id)
        return Task(run.task_id, ticket, status, result, row.input, row.updated_at)

    def _carried_on(self, run: _Run) -> RunStatus | None:
        """How the call stands that a run left waiting, if a new message took the run's place."""
        log, run_id, call_id = self._ctx.log, run.id, None
        for recorded in log.read(run.session):
            match event := recorded.event:
                case ToolDeferred() if event.run_id == run_id:
                    call_id = call_id or event.id
                case ToolJoined() if event.id == call_id:
                    run_id, call_id = event.run_id, None
        found = run_status(self._ctx, run.session, run_id)
        if isinstance(found, str) or not call_id:
            return found
        if own := [each for each in found.pending if call_id in (each.id, each.session_id)]:
            return replace(found, status="suspended", error_message=None, pending=own)
        if found.wakes_at and call_id in read_session(log, run.session.name).deferred:
            return replace(found, status="suspended", error_message=None, pending=[])
        return None


def _waiting_for_answer(task: Task) -> Result:
    if task.result and open_question(task.result):
        return task.result
    if task.status == "suspended" and not (task.result and task.result.is_asleep):
        raise ConflictError("the task waits for a person's decision, and not for a message")
    how = "has ended" if task.has_ended else "is under way"
    raise ConflictError(f"the task {how}; send the message with its contextId and no taskId")
