"""Runs as the tasks of the A2A protocol, whose context is their session.

A task cannot go on once it has ended, so each run is one. The first has its session's own id.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from typing import Self

from legate.application.actors import actor_name
from legate.application.app import Legate, core_of
from legate.application.dispatching import Dispatcher
from legate.application.exchanges import Update, check_own, exchange, open_question, own_start
from legate.application.inbox import Ticket, standing_among, ticket_for
from legate.application.results import Question, Result
from legate.domain import events as e
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.values import canonical
from legate.store.recorder import Name
from legate.store.rows import Recorded, to_datetime

_LISTED = 200
_SEARCHED = 1000
_LATER_TASK = re.compile(r".*:[0-9a-f]{12}", re.DOTALL)


@dataclass(frozen=True)
class Task:
    """`said` is the message that began it, and `result` is None while it is queued or running."""

    id: str
    ticket: Ticket
    status: str
    result: Result | None
    said: str
    time: datetime

    @property
    def has_ended(self) -> bool:
        return self.status in ("success", "error", "cancelled")

    def as_begun(self) -> Self:
        """A stream's first event must not end it, however quick the run was."""
        return replace(self, status="running", result=None) if self.result else self


class Tasks:
    """One agent's tasks, of the present actor alone."""

    def __init__(self, app: Legate, dispatcher: Dispatcher, agent: str) -> None:
        self._app = app
        self._core = core_of(app)
        self._dispatcher = dispatcher
        self._agent = agent

    async def send(
        self, text: str, message_id: str, context_id: str | None, task_id: str | None
    ) -> AsyncGenerator[Update, None]:
        """As `exchange`. A message to a task answers its question, and any other starts one."""
        key = ("a2a", actor_name(), self._agent, context_id or "", task_id or "", message_id)
        task, waiting = self.get(task_id) if task_id else None, None
        if task and context_id not in (None, task.ticket.session_id):
            raise ConfigurationError(f"task {task.id!r} is not in the context {context_id!r}")
        if _LATER_TASK.fullmatch(context_id or ""):
            raise ConfigurationError("the contextId has the form of a task's id, not a context's")
        question = Question.checked(text, task.ticket.session_id if task else context_id, None)
        first = await ticket_for(
            self._core.log, key, self._agent, None if task else self._core.masker()(question.text)
        )
        if task and not first:
            waiting = _asking(task)
            question = replace(question, run_id=task.ticket.run_id)
        check_own(self._core, self._agent, question)
        updates = exchange(self._app, self._dispatcher, self._agent, question, key, waiting)
        async with aclosing(updates):
            async for update in updates:
                yield update

    def get(self, task_id: str) -> Task:
        for session_id in (task_id.rpartition(":")[0], task_id):
            if session := self._own(session_id):
                events = list(self._core.log.read(session))
                for run_id, known in _task_ids(session, events).items():
                    if known == task_id:
                        return self._task(known, session, events, run_id)
        raise NotFoundError(f"this token has no task {task_id[:100]!r} with {self._agent!r}")

    def at(self, ticket: Ticket) -> Task:
        if not (session := self._core.log.find("session", ticket.session_id)):
            raise NotFoundError(f"session {ticket.session_id!r} has been erased")
        events = list(self._core.log.read(session))
        return self._task(_task_ids(session, events)[ticket.run_id], session, events, ticket.run_id)

    def recent(self, context_id: str | None) -> list[Task]:
        """Newest first."""
        rows = [] if context_id else self._app.sessions.list(agent=self._agent, limit=_SEARCHED)
        ids = [row.id for row in sorted(rows, key=lambda row: row.updated_at, reverse=True)]
        found = []
        for session in islice(filter(None, map(self._own, ids or [context_id or ""])), _LISTED):
            events = list(self._core.log.read(session))
            times = {getattr(each.event, "run_id", None): each.time for each in events}
            for run_id, task_id in _task_ids(session, events).items():
                found.append((times[run_id], partial(self._task, task_id, session, events, run_id)))
            found = nlargest(_LISTED, found, key=itemgetter(0))
        return [build() for _, build in found]

    def _own(self, session_id: str) -> Name | None:
        with suppress(NotFoundError):  # It may be erased meanwhile.
            session = self._core.log.find("session", canonical(session_id))
            return session if session and own_start(self._core, session, self._agent) else None
        return None

    def _task(self, task_id: str, session: Name, events: list[Recorded], run_id: str) -> Task:
        own = [each for each in events if getattr(each.event, "run_id", None) == run_id]
        found = standing_among(self._core.log, session, events, run_id)
        if isinstance(found, Result) and found.status == "suspended":
            found = found if found.pending or found.error_message else "running"  # It is decided.
        status, result = (found.status, found) if isinstance(found, Result) else (found, None)
        said = getattr(own[0].event, "input", "")
        return Task(
            task_id, Ticket(session.name, run_id), status, result, said, to_datetime(own[-1].time)
        )


def _task_ids(session: Name, events: list[Recorded]) -> dict[str, str]:
    """By run, oldest first."""
    runs = dict.fromkeys(
        each.event.run_id for each in events if isinstance(each.event, e.RunQueued | e.RunStarted)
    )
    return {run: f"{session.name}:{run}" if n else session.name for n, run in enumerate(runs)}


def _asking(task: Task) -> Result:
    if task.result and open_question(task.result):
        return task.result
    if task.status == "suspended":
        raise ConflictError("the task waits for a person's decision, and not for a message")
    how = "has ended" if task.has_ended else "is under way"
    raise ConflictError(f"the task {how}; send the message with its contextId and no taskId")
