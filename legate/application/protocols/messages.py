"""Send an A2A or OpenAI client's message to an agent, and follow its run."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from legate.application.actors import actor_name
from legate.application.agents.service import Agents
from legate.application.binding.lookup import program_specs
from legate.application.binding.team import spec_named, team_of
from legate.application.context import AppContext
from legate.application.protocols.mcp import runs_tool
from legate.application.queue.dispatcher import Dispatcher
from legate.application.queue.messages import Key, note_key, ticket_for
from legate.application.queue.notifications import Mark
from legate.application.repositories.agents import open_agent
from legate.application.repositories.sessions import read_session, user_of
from legate.application.results import Result, Ticket
from legate.application.runs.approvals import PendingRequests
from legate.application.runs.suspension import result_of
from legate.domain.agent.definition import Definition
from legate.domain.errors import ConflictError, LegateError
from legate.domain.session.events import ANSWERED, RunFinished, RunSuspended, SessionStarted
from legate.domain.session.requests import RunRequest
from legate.domain.values import as_text
from legate.formatting.wording import utc
from legate.projections.records import Pending
from legate.store.recorder import StreamRef
from legate.threads import call_on

_GUARDS = {"before_agent", "before_model"}
_PULSE_S = 3  # Under the five seconds after which httpx gives up on a silent server.


class Piece(NamedTuple):
    """Live text. It is `fresh` if what came before has turned out not to be the answer."""

    text: str = ""
    fresh: bool = False
    dropped: bool = False
    """True if it has no text, and says that the attempt which wrote the latest has failed."""


Update = Ticket | Piece | Result | None


class Messenger:
    """Sends the messages of A2A and OpenAI clients to agents, through the server's queue."""

    def __init__(
        self, ctx: AppContext, dispatcher: Dispatcher, agents: Agents, pending: PendingRequests
    ) -> None:
        self._ctx = ctx
        self._dispatcher = dispatcher
        self._agents = agents
        self._pending = pending

    def agents(self) -> dict[str, int]:
        """Return the agents that take runs here, with the Unix time of their first save, or 0."""
        ctx, found = self._ctx, {}
        names = {source.name for source in program_specs(ctx)}
        for row in self._agents.list():
            with suppress(LegateError):  # One whose team is broken must not hide the others.
                if row.status == "running" and not self._agents.owning_program(row.name):
                    names.add(row.name)
        for name in sorted(names):
            if not (runs_tool(name) or open_agent(ctx, name).aggregate.stopped):
                saved = ctx.log.find("agent", name)
                found[name] = next(ctx.log.read(saved, page=1)).time // 1_000_000 if saved else 0
        return found

    def definition(self, agent: str) -> Definition:
        """Find an agent in the program, the project or the store."""
        return spec_named(self._ctx, agent).definition

    def screens_answers(self, agent: str) -> bool:
        """True if the agent's own guardrail must see an answer to a question, as a new message."""
        return not _GUARDS.isdisjoint(spec_named(self._ctx, agent).hooks)

    def is_guarded(self, agent: str) -> bool:
        """True if a callback of any agent of its team screens input."""
        team = team_of(self._ctx, spec_named(self._ctx, agent)).values()
        return any(not _GUARDS.isdisjoint(each.hooks) for each in team)

    async def send(
        self, agent: str, request: RunRequest, key: Key | None, answering: Result | None
    ) -> AsyncGenerator[Update, None]:
        """Yield a message's ticket once it is on disk, and then what `follow` does.

        With `answering`, the message is the answer to the question that this suspended run asks.
        One with attachments answers it as a new message, since a call's result could not hold them.
        """
        with self._live_text(request) as pieces:
            ticket = await ticket_for(self._ctx.log, key, agent, None) if key else None
            answering = None if request.attachments else answering
            if not ticket and answering and (question := open_question(answering)):
                ticket = Ticket(answering.session_id, answering.run_id)
                await asyncio.shield(self._answer(ticket, question, request.text, key))
            yield (ticket := ticket or await self._dispatcher.submit(agent, request, key))
            async for update in follow(self._dispatcher, ticket, pieces):
                yield update

    async def answer(self, ticket: Ticket, answers: Mapping[str, str | None]) -> None:
        """Answer a suspended run's questions by their ids, and resume it. None declines one."""
        for id, text in answers.items():
            if text is None:
                await self._pending.deny_async(id, reason="the user gave no answer", resume=False)
            else:
                await self._pending.resolve_async(id, result=text, resume=False)
        await self._dispatcher.resume(ticket)

    async def _answer(self, ticket: Ticket, question: Pending, text: str, key: Key | None) -> None:
        await self.answer(ticket, {question.id: text})
        if key:
            await note_key(self._ctx, key, ticket)

    @contextmanager
    def _live_text(self, request: RunRequest) -> Iterator[asyncio.Queue[Piece | None]]:
        pieces: asyncio.Queue[Piece | None] = asyncio.Queue()
        loop, fresh = asyncio.get_running_loop(), True

        def on_item(run_id: str, item: Mark | str) -> None:
            nonlocal fresh
            if run_id != request.run_id:
                return
            if isinstance(item, Mark):
                if item.drops_text and not fresh:
                    call_on(loop, pieces.put_nowait, Piece(dropped=True))
                fresh |= item.asks_anew
            elif item:
                call_on(loop, pieces.put_nowait, Piece(item, fresh))
                fresh = False

        with self._dispatcher.backend.events.listening(request.session_id, on_item):
            yield pieces


async def follow(
    dispatcher: Dispatcher, ticket: Ticket, pieces: asyncio.Queue[Piece | None] | None = None
) -> AsyncGenerator[Piece | Result | None, None]:
    """Yield a run's live text, with empty keep-alives, and then its result, or None if queued."""
    pieces = pieces or asyncio.Queue()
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


def own_start(ctx: AppContext, session: StreamRef, agent: str) -> SessionStarted | None:
    """The session's first event, if the present actor started it with this agent."""
    first = next(ctx.log.read(session, page=1))
    if isinstance(first.event, SessionStarted) and first.event.agent == agent:
        return first.event if ctx.log.actor_name(first.actor_id) == actor_name() else None
    return None


def check_own(ctx: AppContext, agent: str, request: RunRequest) -> None:
    """Raise ConflictError if the session is another's. Two clients may choose the same name."""
    if not (session := ctx.log.find("session", request.session_id)):
        return
    if not own_start(ctx, session, agent) or user_of(ctx.log, session.name) != request.user_id:
        raise ConflictError(
            f"session {session.name!r} belongs to another token, user or agent; choose another name"
        )


def suspended_in(ctx: AppContext, session_id: str) -> Result | None:
    name, turns = ctx.log.find("session", session_id), (RunSuspended.topic, RunFinished.topic)
    if not name or ctx.log.recorder.latest_topic(name.stream_id, *turns) != RunSuspended.topic:
        return None
    return result_of(ctx.log, read_session(ctx.log, session_id))


def open_question(result: Result) -> Pending | None:
    return next((each for each in result.pending if each.kind == "question"), None)


def words_of(result: Result) -> str:
    """Put a result into words, for a client that shows only text."""
    if result.status in ANSWERED:
        return as_text(result.answer)
    if result.status != "suspended":
        return result.error_message or f"the run was {result.status}"
    if question := open_question(result):
        return as_text(question.arguments["question"])
    return f"Not done yet: {describe_wait(result)}"


def describe_wait(result: Result) -> str:
    """Say which requests a suspended run waits on, or what it lacks."""
    sleeps = f"sleeps until {utc(result.wakes_at)}" if result.wakes_at else ""
    lines = [f"session {result.session_id} {sleeps if result.is_asleep else 'waits for a person'}."]
    for request in result.pending:
        where = f", at {request.url}" if request.url else ""
        lines.append(f"Request {request.id} ({request.kind}): {request.why}{where}")
    return "\n".join([*lines, *filter(None, [result.error_message])])
