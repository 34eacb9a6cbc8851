"""Sessions for clients that send the whole conversation each time.

A conversation is known by the digest of its messages. A client can only have been given the last
of them by a session of its own, so if just one session ever gave it, that is the one.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import islice

from legate.application.actors import actor_name
from legate.application.binding.team import spec_named
from legate.application.context import AppContext
from legate.application.protocols.messages import Messenger, Update, check_own, suspended_in
from legate.application.repositories.request_names import request_name
from legate.application.repositories.sessions import find_session, fold, user_of
from legate.application.results import ExactId, new_request
from legate.domain.events import DomainEvent
from legate.domain.messages import Message
from legate.domain.session import events as e
from legate.domain.system_events import ChatReplied
from legate.domain.values import canonical, digest
from legate.store.locks import KeyedLock
from legate.store.recorder import StreamRef
from legate.store.stream import Events, Stream

_continuing = KeyedLock()


@dataclass(frozen=True)
class Chat:
    """A client's conversation with an agent. The last of the `messages` is the new one."""

    agent: str
    messages: Sequence[Message]
    user_id: str | None
    session_id: str | None

    def digest(self, messages: Sequence[Message]) -> str:
        """Identify a conversation. White space around a message is ignored, as clients strip it."""
        said = [(message.role, message.text.strip()) for message in messages]
        return digest(canonical([actor_name(), self.user_id, self.agent, said], "the conversation"))


class Chats:
    """Finds the session of each chat completion, and sends its new message there."""

    def __init__(self, ctx: AppContext, messenger: Messenger) -> None:
        self._ctx = ctx
        self._messenger = messenger

    async def send(self, chat: Chat, idempotency_key: str | None) -> AsyncGenerator[Update, None]:
        """Like `Messenger.send`, in the session that the chat came from, or else in a new one."""
        ctx, hooks = self._ctx, spec_named(self._ctx, chat.agent).hooks
        is_guarded = not chat.session_id and ("before_agent" in hooks or "before_model" in hooks)
        earlier, text = _split(chat.messages, is_guarded)
        request = new_request(text, chat.session_id, chat.user_id or ...)
        so_far, key = chat.digest(earlier), None
        if idempotency_key:
            key = ("chat", idempotency_key, chat.session_id or "", chat.digest(chat.messages))
        replied = any(message.role == "assistant" for message in earlier)
        # Of two requests that go on from one reply, the second must see that the first did.
        async with _continuing.hold(so_far if replied else request.session_id):
            session = await _session_at(ctx, so_far) if replied and not chat.session_id else None
            if session and user_of(ctx.log, session.name) == request.user_id:
                request = replace(request, session_id=session.name)
            check_own(ctx, chat.agent, request)
            if not ctx.log.find("session", request.session_id):
                known = await _screened_at(ctx, so_far) if is_guarded and replied else None
                request = replace(request, history=known or _masked(ctx, earlier))
            waiting = suspended_in(ctx, request.session_id)
            updates = self._messenger.send(chat.agent, request, key, waiting)
            ticket = await anext(updates)
        async with aclosing(updates):
            yield ticket
            async for update in updates:
                yield update

    async def record_reply(self, chat: Chat, session_id: str, reply: str) -> None:
        """Record a reply before the client has it all, so its next request finds the session."""
        log, whole = self._ctx.log, [*chat.messages, Message(role="assistant", text=reply)]
        name = await request_name(log, chat.digest(whole))
        stream_id = find_session(log, ExactId(session_id)).stream_id
        last = log.recorder.last_row(stream_id)
        assert last
        replied = ChatReplied(name=name, stream=stream_id, seq=last.originator_version)
        await self._ctx.execute(
            Stream(log, "request", name, Events()),
            lambda known: [] if len(known) > 1 or known == [replied] else [replied],
        )


def _split(messages: Sequence[Message], is_guarded: bool) -> tuple[Sequence[Message], str]:
    """The earlier conversation, and the input. For a guardrail, all that has no reply is input."""
    start = len(messages) - 1
    while is_guarded and start and messages[start - 1].role == "user":
        start -= 1
    return messages[:start], "\n\n".join(message.text for message in messages[start:])


async def _replies_at(ctx: AppContext, so_far: str) -> list[DomainEvent]:
    known = ctx.log.find("request", await request_name(ctx.log, so_far))
    return [each.event for each in islice(ctx.log.read(known), 2)] if known else []


async def _screened_at(ctx: AppContext, so_far: str) -> tuple[Message, ...] | None:
    """What was said up to this point, as a session's callbacks left it. A client has it raw."""
    match await _replies_at(ctx, so_far):
        case [ChatReplied(stream=stream_id, seq=seq), *_]:
            if session := ctx.log.recorder.name_of(stream_id):
                then, _ = fold(ctx.log.read(session), seq)
                said = (m for m in then.history if m.role != "tool" and not m.calls)
                return _masked(ctx, list(said))
    return None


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
    texts = canonical([message.text for message in messages], "the conversation", ctx.masker())
    pairs = zip(messages, texts, strict=True)
    return tuple(Message(role=message.role, text=text) for message, text in pairs if text.strip())
