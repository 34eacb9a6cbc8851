"""One request to an AG-UI thread: carry out what it asks, and then follow the session."""

import asyncio
import heapq
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from time import monotonic

from ag_ui import core as ui

from legate.application.actors import actor_name
from legate.application.context import AppContext
from legate.application.protocols.agui.inputs import ThreadRequest, UserInput, answer_in
from legate.application.protocols.agui.transcript import Message, Transcript, answer_id
from legate.application.protocols.agui.updates import Updates
from legate.application.protocols.agui.waiting import QUESTION, activity_of, interrupts_of
from legate.application.protocols.messages import Messenger, suspended_in
from legate.application.queue.dispatcher import Dispatcher
from legate.application.repositories.request_names import request_name
from legate.application.results import ExactId, Ticket, new_request
from legate.application.server.event_streams import EventStreams, Text
from legate.domain.errors import ConfigurationError, ConflictError, LegateError, NotFoundError
from legate.domain.events import SessionErased
from legate.domain.session import events as e
from legate.domain.session.accounts import account_of
from legate.domain.session.commands import WITHDRAWN
from legate.domain.values import digest
from legate.projections.records import Event
from legate.store.rows import Recorded

_TAKEN_UP_S = 10  # How long a stream waits for some process to go on after a decision.


class BadRequest(LegateError):
    """A fault of the client's, whose text it may read."""


class NotAllowed(BadRequest):
    """A user has tried to decide a request that is for staff."""


@dataclass(frozen=True)
class Participants:
    """Who talks to which agent. With no `user_id`, it is the present actor, as a guest."""

    agent: str
    user_id: str | None
    shown_tools: Collection[str] | None = None
    """Default: the setting `agui_show_tools`."""


@dataclass
class Thread:
    ctx: AppContext
    dispatcher: Dispatcher
    messenger: Messenger
    streams: EventStreams
    participants: Participants
    request: ThreadRequest

    async def accept(self) -> None:
        """Put on disk what the request asks for, unless an earlier one has."""
        log, who = self.ctx.log, self.participants
        owner = ["user", who.user_id] if who.user_id else ["actor", actor_name()]
        named = ["agui", self.ctx.settings.app_name, who.agent, owner, self.request.thread_id]
        # Under the store's key, so that no one can work out the id of another's session.
        self._id = ExactId((await request_name(log, digest(named)))[:32])
        shown = self.ctx.settings.agui_show_tools if who.shown_tools is None else who.shown_tools
        self._transcript = Transcript(await self.ctx.actor_id(), shown)
        self._seq = 0
        self._linked: dict[str, int] = {}
        async with log.locks.hold(("agui", self._id)):
            await asyncio.to_thread(self._catch_up)
            self._earlier_ending = self._transcript.ending
            started = self._transcript.session.started
            if started and started.user_id != who.user_id:
                raise ConflictError(f"session {self._id!r} has been given to another user")
            await (self._cancel() if self.request.cancel else self._send_or_answer())

    async def follow(self) -> AsyncGenerator[Sequence[ui.BaseEvent]]:
        """Yield the thread so far, and then what happens until it rests. A batch may be empty."""
        request = self.request
        await asyncio.to_thread(self._take_own_message)
        updates = Updates(self._transcript)
        started = ui.RunStartedEvent(
            thread_id=request.thread_id,
            run_id=request.run_id,
            protocol_version=ui.PROTOCOL_VERSION,
            metadata={"sessionId": str(self._id)},
        )
        yield [started, updates.snapshot(), *updates.state()]
        moved = monotonic()
        if await asyncio.to_thread(self._goes_on, 0):
            async with aclosing(self.streams.session(self._id, self._seq, True)) as batches:
                async for batch in batches:
                    if any(isinstance(i, Event) and i.type == SessionErased.topic for i in batch):
                        raise NotFoundError(f"session {self._id!r} has been erased")
                    yield await asyncio.to_thread(list, self._translate(batch, updates))
                    if batch:
                        moved = monotonic()
                    else:
                        await asyncio.to_thread(self._recover)
                    if not await asyncio.to_thread(self._goes_on, monotonic() - moved):
                        break
        yield [await asyncio.to_thread(self._last_event)]

    async def _send_or_answer(self) -> None:
        message, known = self.request.message, {each.id for each in self._transcript.messages}
        message = message if message and message.id not in known else None
        waits = await asyncio.to_thread(interrupts_of, self.ctx.log, self._transcript.session)
        entries = [(w, entry) for w in waits if (entry := self.request.resume.get(w.id))]
        if any(w.reason != QUESTION and entry.payload is not None for w, entry in entries):
            raise NotAllowed("only a question can be answered here; leave out the `payload`")
        questions = [entry for wait, entry in entries if wait.reason == QUESTION]
        try:
            answers = {q.interrupt_id: answer_in(q) for q in questions if q.status == "resolved"}
        except ConfigurationError as error:
            raise BadRequest(str(error)) from None
        if answers and self.messenger.screens_answers(self.participants.agent):
            # A guardrail sees only messages.
            id = answer_id(next(iter(answers)))
            await self._send(UserInput(id, "\n\n".join(answers.values())))
        elif answers or (questions and not message):
            run = self._transcript.session.run
            assert run
            given = {each.interrupt_id: answers.get(each.interrupt_id) for each in questions}
            await self.messenger.answer(Ticket(self._id, run.id), given)
        if message:
            await self._send(message, may_answer=not answers)

    async def _send(self, message: UserInput, may_answer: bool = False) -> None:
        agent, user_id = self.participants.agent, self.participants.user_id
        try:
            asked = new_request(message.text, self._id, user_id, attachments=message.attachments)
        except ConfigurationError as error:
            raise BadRequest(str(error)) from None
        account = None if user_id else account_of(actor_name())
        asked = replace(asked, message_id=message.id, account=account)
        may_answer = may_answer and not self.messenger.screens_answers(agent)
        waiting = suspended_in(self.ctx, self._id) if may_answer else None
        key = ("agui", self._id, message.id)
        async with aclosing(self.messenger.send(agent, asked, key, waiting)) as updates:
            await anext(updates)

    async def _cancel(self) -> None:
        """End the queued messages and the open run. A request of an earlier turn stays."""
        session = self._transcript.session
        for run_id in [*session.queue, *([session.open_run.id] if session.open_run else [])]:
            with suppress(ConflictError):  # It has ended already.
                await self.dispatcher.cancel(Ticket(self._id, run_id))

    def _catch_up(self) -> None:
        """Take in the events so far, with those of linked sessions where they happened."""
        own = [(each, self._transcript.take) for each in self._unread()]
        linked = [(each, self._transcript.take_linked) for each in self._unread_linked()]
        for recorded, take in heapq.merge(own, linked, key=lambda pair: pair[0].time):
            take(recorded)

    def _take_own_message(self) -> None:
        """Put a new message in the snapshot. Its answer is streamed, however soon it comes."""
        name, message = self.ctx.log.find("session", self._id), self.request.message
        for recorded in self.ctx.log.read(name, self._seq) if name and message else ():
            if message and getattr(recorded.event, "message_id", None) == message.id:
                for each in self._unread(recorded.seq):
                    self._transcript.take(each)
                return

    def _translate(self, batch: Sequence[Event | Text], updates: Updates) -> Iterator[ui.BaseEvent]:
        """A stream's events only keep the text in order: the transcript reads the log itself."""
        seqs = [item.seq for item in batch if isinstance(item, Event)]
        unread = iter(self._unread(seqs[-1]) if seqs else ())
        for item in batch:
            if isinstance(item, Text):
                yield from updates.text(item.text)
                continue
            if not (recorded := next(unread, None)):
                raise NotFoundError(f"session {self._id!r} has been erased")
            for added in self._take(recorded):
                yield from updates.after_event(added)
        yield from updates.state() if seqs else ()

    def _take(self, recorded: Recorded) -> Iterator[Message | None]:
        if isinstance(recorded.event, e.RunSuspended | e.RunResumed | e.RunFinished):
            yield from map(self._transcript.take_linked, self._unread_linked())
        yield self._transcript.take(recorded)

    def _unread(self, until: int | None = None) -> list[Recorded]:
        events = self._read(self._id, self._seq, until)
        self._seq += len(events)
        return events

    def _unread_linked(self) -> list[Recorded]:
        events: list[Recorded] = []
        done: set[str] = set()
        while names := self._linked.keys() - done:  # Reading one may find more.
            for name in names:
                events += (new := self._read(name, self._linked[name]))
                self._linked[name] += len(new)
            done |= names
        return sorted(events, key=lambda each: each.time)

    def _read(self, session_id: str, after: int, until: int | None = None) -> list[Recorded]:
        name, events = self.ctx.log.find("session", session_id), []
        for recorded in self.ctx.log.read(name, after) if name else ():
            events.append(recorded)
            if isinstance(recorded.event, e.ToolStarted) and recorded.event.session:
                self._linked.setdefault(recorded.event.session, 0)
            if recorded.seq == until:
                break
        return events

    def _recover(self) -> None:
        """Have this server take up a run whose own has died since this one started."""
        run = self._transcript.session.open_run
        if run and not run.suspended and not self.ctx.log.locks.is_held(self._id):
            self.dispatcher.look_again()

    def _goes_on(self, quiet_s: float) -> bool:
        log, session = self.ctx.log, self._transcript.session
        activity = activity_of(log, session)
        if activity == "running" or (activity == "due" and quiet_s < _TAKEN_UP_S):
            return True
        reasons = {each.reason for each in interrupts_of(log, session) if self.request.wait}
        if reasons and QUESTION not in reasons:
            return True
        name = log.find("session", self._id)
        return bool(name and next(log.read(name, self._seq, 1), None))

    def _last_event(self) -> ui.BaseEvent:
        """A failure is told before what the thread waits for, but only to those who saw it."""
        end, waits = self._transcript.ending, interrupts_of(self.ctx.log, self._transcript.session)
        finished = ui.RunFinishedEvent(
            thread_id=self.request.thread_id,
            run_id=self.request.run_id,
            outcome=ui.RunFinishedSuccessOutcome(),
        )
        status = _status(end)
        if status == "error" and not (waits and end is self._earlier_ending):
            return ui.RunErrorEvent(message="The agent could not answer.", code="run_failed")
        if waits:
            finished.outcome = ui.RunFinishedInterruptOutcome(interrupts=waits)
        elif status == "cancelled":
            finished.outcome = ui.RunFinishedCancelledOutcome()
        elif isinstance(end, e.RunFinished):
            finished.result = self._transcript.answer_of(end)
        return finished


def _status(end: e.RunFinished | e.RunRefused | None) -> e.Status | None:
    if isinstance(end, e.RunRefused):
        return "cancelled" if end.error == WITHDRAWN else "error"
    return end.status if end else None
