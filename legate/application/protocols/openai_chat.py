"""Sessions for clients that send the whole conversation each time.

A conversation is known by the digest of its messages. A client can only have been given the last
of them by a session of its own, so if just one session ever gave it, that is the one.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from legate.application.actors import actor_name
from legate.application.context import AppContext
from legate.application.protocols.messages import Messenger, Update, check_own, suspended_in
from legate.application.queue.resent import may_repeat, note_request, note_run
from legate.application.repositories.request_names import request_name
from legate.application.repositories.sessions import find_session, fold, user_of
from legate.application.results import ExactId, Ticket, new_request
from legate.domain.attachments import masked
from legate.domain.events import DomainEvent
from legate.domain.limits import InheritedLimits
from legate.domain.messages import Message
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.run import Run
from legate.domain.system_events import ChatReplied, RequestAccepted
from legate.domain.values import canonical, digest
from legate.runtime.guardrails import WITHHELD, as_screened
from legate.store.locks import KeyedLock
from legate.store.recorder import StreamRef
from legate.store.stream import Events, Stream

_RESENT_MESSAGES = 6
_WITHHELD = Message(role="user", text=WITHHELD)
_continuing = KeyedLock()


@dataclass(frozen=True)
class Chat:
    """A client's conversation with an agent. The last of the `messages` is the new one."""

    agent: str
    messages: Sequence[Message]
    user_id: str | None
    session_id: str | None
    trailing: int = 0
    """How many of the last messages are system messages that go with the user's before them."""

    def digest(self, messages: Sequence[Message], *part: str) -> str:
        """Identify a conversation. White space around a message is ignored, as clients strip it."""
        said = [(m.role, m.text.strip(), *(a.digest for a in m.attachments)) for m in messages]
        whole = [actor_name(), self.user_id, self.agent, said, *part]
        return digest(canonical(whole, "the conversation"))

    def start_digest(self, count: int) -> str:
        return self.digest(self.messages[:count], "start", self.session_id or "")

    def turn_digest(self, *messages: Message) -> str:
        """Identify a message or a turn, whoever's it is: a guest may sign in, and go on."""
        return replace(self, user_id=None).digest(messages, "turn")


class Chats:
    """Finds the session of each chat completion, and sends its new message there."""

    def __init__(self, ctx: AppContext, messenger: Messenger) -> None:
        self._ctx = ctx
        self._messenger = messenger

    async def send(self, chat: Chat, idempotency_key: str | None) -> AsyncGenerator[Update, None]:
        """Like `Messenger.send`, in the session that the chat came from, or else in a new one."""
        ctx, screens = self._ctx, self._messenger.screens_answers(chat.agent)
        is_guarded = self._messenger.is_guarded(chat.agent)
        has_history = chat.session_id and ctx.log.find("session", canonical(chat.session_id))
        earlier, new = _split(chat.messages, is_guarded and not has_history, chat.trailing)
        # With no user it is a guest's, as a chat program's one key may stand for many people.
        request = new_request(new.text, chat.session_id, chat.user_id, attachments=new.attachments)
        so_far, key = chat.digest(earlier), None
        if idempotency_key:
            key = ("chat", idempotency_key, chat.session_id or "", chat.digest(chat.messages))
        replied = any(message.role == "assistant" for message in earlier)
        # Of two requests that go on from one reply, the second must see that the first did.
        whole = chat.start_digest(len(chat.messages))
        async with (
            _continuing.hold(so_far if replied else request.session_id),
            ctx.log.locks.hold(("chat", whole)),
        ):
            session = await _session_at(ctx, so_far) if replied and not chat.session_id else None
            if session and user_of(ctx.log, session.name) == request.user_id:
                request = replace(request, session_id=session.name)
            check_own(ctx, chat.agent, request)
            starts = [whole]
            if not ctx.log.find("session", request.session_id):
                history = await _screened(ctx, chat, earlier) if is_guarded else earlier
                request = replace(request, history=_masked(ctx, history))
                starts += _earlier_starts(chat)  # This session has no result of their runs.
            if not key and await may_repeat(ctx.log, starts):
                request = replace(request, limits=InheritedLimits(is_resent=True))
            waiting = None if screens else suspended_in(ctx, request.session_id)
            updates = self._messenger.send(chat.agent, request, key, waiting)
            ticket = await anext(updates)
            assert isinstance(ticket, Ticket)
            await note_request(ctx, whole, ticket)
            # A user may edit this message and send it again. A greeting starts all their chats.
            if chat.user_id and any(message.role == "user" for message in earlier):
                await note_request(ctx, chat.start_digest(len(earlier)), ticket)
            for message in chat.messages[len(earlier) :] if is_guarded else ():
                await note_run(ctx, await request_name(ctx.log, chat.turn_digest(message)), ticket)
        async with aclosing(updates):
            yield ticket
            async for update in updates:
                yield update

    async def record_reply(self, chat: Chat, session_id: str, reply: str) -> None:
        """Record a reply before the client has it all, so its next request finds the session."""
        log, answer = self._ctx.log, Message(role="assistant", text=reply)
        digests = [chat.digest([*chat.messages, answer])]
        if chat.trailing:  # Most clients move those to the end of their next request.
            digests.append(chat.digest([*chat.messages[: -chat.trailing], answer]))
        if self._messenger.is_guarded(chat.agent):
            # A client may send this turn again in another conversation.
            input = chat.messages[len(_split(chat.messages, True)[0]) :]
            digests += [chat.turn_digest(message, answer) for message in input]
        stream_id = find_session(log, ExactId(session_id)).stream_id
        last = log.recorder.last_row(stream_id)
        assert last
        for each in digests:
            name = await request_name(log, each)
            replied = ChatReplied(name=name, stream=stream_id, seq=last.originator_version)
            await self._ctx.execute(Stream(log, "request", name, Events()), partial(_note, replied))


def _earlier_starts(chat: Chat) -> list[str]:
    """The conversation as it was at each of its last few messages, also before a sign-in."""
    count, chats = len(chat.messages), [chat]
    if chat.user_id and any(message.role == "assistant" for message in chat.messages):
        chats.append(replace(chat, user_id=None))
    counts = range(max(count - _RESENT_MESSAGES, 1), count)
    return [each.start_digest(n) for each in chats for n in counts]


def _note(replied: ChatReplied, known: Events) -> list[DomainEvent]:
    return [] if len(known) > 1 or known == [replied] else [replied]


def _split(
    messages: Sequence[Message], is_guarded: bool, trailing: int = 0
) -> tuple[Sequence[Message], Message]:
    """The earlier conversation, and the input. For a guardrail, all that has no reply is input."""
    start = len(messages) - 1 - trailing
    while is_guarded and start and messages[start - 1].role == "user":
        start -= 1
    text = "\n\n".join(message.text for message in messages[start:])
    files = tuple(each for message in messages[start:] for each in message.attachments)
    return messages[:start], Message(role="user", text=text, attachments=files)


async def _replies_at(ctx: AppContext, so_far: str) -> list[DomainEvent]:
    known = ctx.log.find("request", await request_name(ctx.log, so_far))
    return [each.event for each in islice(ctx.log.read(known), 2)] if known else []


async def _screened(ctx: AppContext, chat: Chat, messages: Sequence[Message]) -> list[Message]:
    """The messages as a session's callbacks left those that it answered. A client has them raw."""
    kept: list[Message] = []
    input: list[Message] = []
    for message in messages:
        if message.role == "user":
            input.append(message)
            continue
        changes = [await _change(ctx, chat, each, message) for each in input]
        sent = _masked(ctx, [_split(input, True)[1]]) if any(changes) else ()
        if same := next((new for old, new in filter(None, changes) if old in sent), None):
            kept.append(same)
        else:  # The input had other messages, which this client may not have sent.
            kept += [_WITHHELD if change else m for m, change in zip(input, changes, strict=True)]
        kept, input = [*kept, message], []
    return kept + input


async def _change(
    ctx: AppContext, chat: Chat, message: Message, reply: Message
) -> tuple[Message, Message] | None:
    """The input of a turn that was run, and what callbacks made of it, if they changed it.

    A reply that the client cut short is not known, so then the message alone finds its run.
    """
    known = await _replies_at(ctx, chat.turn_digest(message, reply))
    for each in known or await _replies_at(ctx, chat.turn_digest(message)):
        assert isinstance(each, ChatReplied | RequestAccepted)
        if session := ctx.log.recorder.name_of(each.stream):
            then = await asyncio.to_thread(_as_left_by, ctx, session, each)
            if (run := then.run) and (kept := _kept_input(then, run)) != run.own[0]:
                return run.own[0], kept
    return None


def _as_left_by(
    ctx: AppContext, session: StreamRef, note: ChatReplied | RequestAccepted
) -> Session:
    events = list(ctx.log.read(session))
    if isinstance(note, ChatReplied):
        return fold(events, note.seq)[0]
    own = (each.seq for each in events if getattr(each.event, "run_id", None) == note.run_id)
    return fold(events, max(own, default=1))[0]


def _kept_input(session: Session, run: Run) -> Message:
    if end := run.finished:
        shared = session.history[run.history] if end.conversation else _WITHHELD
        seen = {as_screened(shared, text) for text in end.screened.values()} - {shared} or {shared}
        return seen.pop() if len(seen) == 1 else _WITHHELD
    outcomes = (step[0] for step in run.steps.values() if isinstance(step[0], e.CallbackFinished))
    is_changed = any((each.rewrite, each.attachments) != (None, None) for each in outcomes)
    return _WITHHELD if is_changed else run.own[0]


async def _session_at(ctx: AppContext, so_far: str) -> StreamRef | None:
    """The only session that has come to this point, unless it has gone on since."""
    match await _replies_at(ctx, so_far):
        case [ChatReplied(stream=stream_id, seq=seq)]:
            session = ctx.log.recorder.name_of(stream_id)
            if session and not _has_gone_on(ctx, session, seq, await ctx.actor_id()):
                return session
    return None


def _has_gone_on(ctx: AppContext, session: StreamRef, seq: int, actor_id: str) -> bool:
    """True if the session has a turn after `seq`. A failed one gave no reply, so is ignored."""
    turns = set()
    for recorded in ctx.log.read(session, seq):
        match event := recorded.event:
            case e.RunQueued() | e.RunStarted(follows=None):
                turns.add(event.run_id)
            case e.PendingDecided(decision="resolved") if recorded.actor_id == actor_id:
                if _is_question(ctx, session, event.id):
                    turns.add(event.run_id)
            case e.RunRefused() | e.RunFinished(status="error" | "cancelled"):
                turns.discard(event.run_id)
    return bool(turns)


def _is_question(ctx: AppContext, session: StreamRef, id: str) -> bool:
    opened = (r.event for r in ctx.log.read(session) if isinstance(r.event, e.PendingOpened))
    return any((each.id, each.kind) == (id, "question") for each in opened)


def _masked(ctx: AppContext, messages: Sequence[Message]) -> tuple[Message, ...]:
    mask = ctx.masker()
    texts = canonical([message.text for message in messages], "the conversation", mask)
    return tuple(
        Message(role=each.role, text=text, attachments=masked(each.attachments, mask))
        for each, text in zip(messages, texts, strict=True)
        if text.strip() or each.attachments
    )
