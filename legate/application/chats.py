"""Sessions for clients that send the whole conversation each time.

A conversation is known by the digest of its messages. A client can only have been given the last
of them by a session of its own, so if just one session ever gave it, that is the one.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import islice

from legate.application.actors import actor_name
from legate.application.app import Legate, core_of
from legate.application.core import Core
from legate.application.dispatching import Dispatcher
from legate.application.exchanges import Update, check_own, exchange, suspended_in
from legate.application.finding import ExactId, find_session
from legate.application.results import Question
from legate.domain import events as e
from legate.domain.bookkeeping import ChatReplied
from legate.domain.messages import Message
from legate.domain.values import canonical, digest
from legate.store.locks import Turns
from legate.store.recorder import Name
from legate.store.stream import Events, Stream, change

_continuing = Turns()


@dataclass(frozen=True)
class Chat:
    """The last of the `messages` is the new one."""

    agent: str
    messages: Sequence[Message]
    user_id: str | None
    session_id: str | None

    def mark(self, messages: Sequence[Message]) -> str:
        """Clients strip the white space around what they were told."""
        said = [(message.role, message.text.strip()) for message in messages]
        return digest(canonical([actor_name(), self.user_id, self.agent, said], "the conversation"))


async def converse(
    app: Legate, dispatcher: Dispatcher, chat: Chat, idempotency_key: str | None
) -> AsyncGenerator[Update, None]:
    """As `exchange`, in the session that the chat has come from, or else in a new one."""
    core, (*earlier, last) = core_of(app), chat.messages
    question = Question.checked(last.text, chat.session_id, chat.user_id)
    so_far, key = chat.mark(earlier), None
    if idempotency_key:
        key = ("chat", idempotency_key, chat.session_id or "", chat.mark(chat.messages))
    replied = any(message.role == "assistant" for message in earlier)
    # Of two requests that go on from one reply, the second must see that the first did.
    async with _continuing.hold(so_far if replied else question.session_id):
        if not chat.session_id and replied and (session := await _session_at(core, so_far)):
            question = replace(question, session_id=session.name)
        check_own(core, chat.agent, question)
        if not core.log.find("session", question.session_id):
            question = replace(question, history=_masked(core, earlier))
        waiting = suspended_in(core, question.session_id)
        updates = exchange(app, dispatcher, chat.agent, question, key, waiting)
        ticket = await anext(updates)
    async with aclosing(updates):
        yield ticket
        async for update in updates:
            yield update


async def note_reply(app: Legate, chat: Chat, session_id: str, reply: str) -> None:
    """Before the client has the whole reply, so that its next request finds the session."""
    core = core_of(app)
    name = chat.mark([*chat.messages, Message(role="assistant", text=reply)])
    stream_id = find_session(core.log, ExactId(session_id)).stream_id
    last = core.log.recorder.last_row(stream_id)
    assert last
    replied = ChatReplied(name=name, stream=stream_id, seq=last.originator_version)
    await change(
        lambda: Stream(core.log, "request", name, Events()),
        lambda known: [] if known.version > 1 or known.aggregate == [replied] else [replied],
        await core.actor_id(),
    )


async def _session_at(core: Core, mark: str) -> Name | None:
    """The only session that has come to this point, unless it has gone on since."""
    known = core.log.find("request", mark)
    match [each.event for each in islice(core.log.read(known), 2)] if known else []:
        case [ChatReplied(stream=stream_id, seq=seq)]:
            session = core.log.recorder.name_of(stream_id)
            if session and not _has_gone_on(core, session, seq, await core.actor_id()):
                return session
    return None


def _has_gone_on(core: Core, session: Name, seq: int, actor_id: str) -> bool:
    """A turn that failed gave the client nothing to add, and does not count."""
    turns = set()
    for recorded in core.log.read(session, seq):
        match event := recorded.event:
            case e.RunQueued() | e.RunStarted():
                turns.add(event.run_id)
            case e.PendingDecided(decision="resolved") if recorded.actor_id == actor_id:
                turns.add(event.run_id)
            case e.RunRefused() | e.RunFinished(status="error" | "cancelled"):
                turns.discard(event.run_id)
    return bool(turns)


def _masked(core: Core, messages: Sequence[Message]) -> tuple[Message, ...]:
    texts = canonical([message.text for message in messages], "the conversation", core.masker())
    pairs = zip(messages, texts, strict=True)
    return tuple(Message(role=message.role, text=text) for message, text in pairs if text.strip())
