"""A message from a client of another protocol, and what comes back for it."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from legate.application.actors import actor_name
from legate.application.agents import only_program
from legate.application.app import Legate, core_of
from legate.application.audience import Mark, call_on
from legate.application.catalog import open_agent
from legate.application.core import Core
from legate.application.dispatching import Dispatcher
from legate.application.finding import read_session
from legate.application.inbox import Key, Ticket, note_key, ticket_for
from legate.application.offering import runs_tool
from legate.application.results import Question, Result
from legate.application.sources import program_sources
from legate.application.waiting import result_of
from legate.domain.errors import ConflictError, LegateError
from legate.domain.events import RunFinished, RunSuspended, SessionStarted
from legate.domain.values import as_text
from legate.projections.records import Pending
from legate.store.recorder import Name

_PULSE_S = 3  # Under the five seconds after which httpx gives up on a silent server.


class Piece(NamedTuple):
    """Live text. It is `fresh` if what came before has turned out not to be the answer."""

    text: str = ""
    fresh: bool = False


Update = Ticket | Piece | Result | None


async def exchange(
    app: Legate,
    dispatcher: Dispatcher,
    agent: str,
    question: Question,
    key: Key | None,
    answering: Result | None = None,
) -> AsyncGenerator[Update, None]:
    """The ticket once the message is on disk, and then the same as `follow`.

    With `answering`, the message is the answer to the question that this suspended run asks.
    """
    core = core_of(app)
    with _hearing(dispatcher, question) as heard:
        ticket = await ticket_for(core.log, key, agent, None) if key else None
        if not ticket and answering and (request := open_question(answering)):
            ticket = Ticket(answering.session_id, answering.run_id)
            await asyncio.shield(_answer(app, dispatcher, ticket, request, question.text, key))
        yield (ticket := ticket or await dispatcher.submit(agent, question, key))
        async for update in follow(dispatcher, ticket, heard):
            yield update


async def follow(
    dispatcher: Dispatcher, ticket: Ticket, heard: asyncio.Queue[Piece | None] | None = None
) -> AsyncGenerator[Piece | Result | None, None]:
    """Pieces, of which an empty one is a sign of life. Last, the result, or None if queued."""
    pieces = heard or asyncio.Queue()
    end = asyncio.create_task(dispatcher.result(ticket))
    end.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while True:
            piece: Piece | None = Piece()
            with suppress(TimeoutError):
                async with asyncio.timeout(_PULSE_S):
                    piece = await pieces.get()
            if piece is None:
                break
            yield piece
        yield end.result()
    finally:
        end.cancel()


def own_start(core: Core, session: Name, agent: str) -> SessionStarted | None:
    """The session's first event, if the present actor started it with this agent."""
    first = next(core.log.read(session, page=1))
    if isinstance(first.event, SessionStarted) and first.event.agent == agent:
        return first.event if core.log.actor_name(first.actor_id) == actor_name() else None
    return None


def check_own(core: Core, agent: str, question: Question) -> None:
    """Two clients may well think of the same name for a session."""
    if not (session := core.log.find("session", question.session_id)):
        return
    started = own_start(core, session, agent)
    if not started or started.user_id != question.user_id:
        raise ConflictError(
            f"session {session.name!r} was started by another token, user or agent; "
            "choose another name"
        )


def suspended_in(core: Core, session_id: str) -> Result | None:
    name, turns = core.log.find("session", session_id), (RunSuspended.topic, RunFinished.topic)
    if not name or core.log.recorder.latest_topic(name.stream_id, *turns) != RunSuspended.topic:
        return None
    return result_of(core.log, read_session(core.log, session_id))


def open_question(result: Result) -> Pending | None:
    return next((each for each in result.pending if each.kind == "question"), None)


def words_of(result: Result) -> str:
    """What to tell someone who sees only text."""
    if result.success:
        return as_text(result.answer)
    if result.status != "suspended":
        return result.error_message or f"the run was {result.status}"
    if question := open_question(result):
        return as_text(question.arguments["question"])
    lines = [f"Not done yet: session {result.session_id} waits for a person."]
    for request in result.pending:
        where = f", at {request.url}" if request.url else ""
        lines.append(f"Request {request.id} ({request.kind}): {request.why}{where}")
    return "\n".join([*lines, *filter(None, [result.error_message])])


def agents_at_hand(app: Legate) -> list[str]:
    """Those that take runs in this process. One whose team is broken hides no other."""
    core = core_of(app)
    names = {source.name for source in program_sources(core)}
    for row in app.agents.list():
        with suppress(LegateError):
            names |= set() if only_program(core, row.name) else {row.name}
    return sorted(n for n in names if not (runs_tool(n) or open_agent(core, n).aggregate.stopped))


async def _answer(
    app: Legate,
    dispatcher: Dispatcher,
    ticket: Ticket,
    request: Pending,
    text: str,
    key: Key | None,
) -> None:
    await asyncio.to_thread(app.pending.resolve, request.id, result=text, resume=False)
    await dispatcher.resume(ticket)
    if key:
        await note_key(core_of(app), key, ticket)


@contextmanager
def _hearing(dispatcher: Dispatcher, question: Question) -> Iterator[asyncio.Queue[Piece | None]]:
    heard: asyncio.Queue[Piece | None] = asyncio.Queue()
    loop, fresh = asyncio.get_running_loop(), True

    def hear(run_id: str, item: Mark | str) -> None:
        nonlocal fresh
        if run_id != question.run_id:
            return
        if isinstance(item, Mark):
            fresh |= item.asks_anew
        elif item:
            call_on(loop, heard.put_nowait, Piece(item, fresh))
            fresh = False

    with dispatcher.audience.listening(question.session_id, hear):
        yield heard
