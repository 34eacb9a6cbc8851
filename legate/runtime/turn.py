"""What a strategy works with: one agent's conversation, and effects by way of the journal."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from legate.domain.contents import Blueprint, Frame
from legate.domain.context import room_in, tokens_of
from legate.domain.definition import WORKFLOWS, is_template
from legate.domain.events import (
    BestEffort,
    MessageAdded,
    ModelRequested,
    ModelResponded,
    OutputValidated,
    Path,
    ReplyRejected,
)
from legate.domain.limits import Above
from legate.domain.messages import Message, ToolCall
from legate.domain.values import Json, as_text
from legate.runtime import assembly, callbacks
from legate.runtime.compaction import Past, squeezed
from legate.runtime.effects import Allowance, Effects
from legate.runtime.evaluating import evaluate
from legate.runtime.frames import Purpose, frame_for, prompt
from legate.runtime.journal import At, Branch, Journal, RunFailed
from legate.runtime.model_call import ModelEffect
from legate.runtime.requests import RollingDigest, Shown

MAX_CORRECTIONS = 2


@dataclass(frozen=True)
class Answer:
    """`error` says what failed on the way to a partial answer."""

    value: Json
    best_effort: BestEffort | None = None
    error: str | None = None


@dataclass(frozen=True)
class Brief:
    """What an agent is asked: the request, and the latest answers of those before it."""

    request: str
    earlier: Mapping[str, Json] = field(default_factory=dict)

    def after(self, agent: str, answer: Json) -> Brief:
        others = {name: value for name, value in self.earlier.items() if name != agent}
        return Brief(self.request, others | {agent: answer})


@dataclass(frozen=True)
class Stage:
    """What the agents of a run share. `instead` stands in for the recorded blueprints.

    `play` takes any agent through its turn, which its children's strategies could not import.
    """

    journal: Journal
    digests: RollingDigest
    effects: Effects | None
    instead: Blueprint | None
    play: Callable[[Turn], Awaitable[Answer]]

    def recorded(self, branch: Branch) -> Blueprint:
        """The blueprint behind the next effect. A fork can change the model in mid-run."""
        cited = self.journal.run.blueprint_at(branch.address)
        return self.journal.session.content(Blueprint, cited)

    def blueprint(self, branch: Branch, agent: str | None) -> Blueprint:
        root = self.instead or self.recorded(branch)
        return root.members[agent] if agent else root


class Turn:
    """One agent's part in a run. `member` is None for the run's own agent.

    `conversation` is what it has added so far, in which every call has its result. `chain` and
    `allowances` are the limits of those above it, and its own.
    """

    def __init__(
        self,
        stage: Stage,
        branch: Branch,
        member: str | None,
        brief: Brief,
        message: Message,
        above: Above,
        allowances: Sequence[Allowance],
    ) -> None:
        self.stage = stage
        self.journal = journal = stage.journal
        self.branch = branch
        self.member = member
        self.brief = brief
        self._blueprint = stage.blueprint(branch, member)
        self.definition = own = self._blueprint.definition
        self.tools = {tool.name: tool for tool in self.blueprint().tools}
        self.asked: Frame | None = None
        self.conversation = [message]
        self._past = Past(self)
        self._skills: dict[str, str] = {}
        self._fragments: list[Message] | None = None
        self._instruction: tuple[list[Path], str] | None = None
        depth = own.max_delegation_depth
        self.chain = Above(
            agents=(*above.agents, own.name),
            safety=(*above.safety, own.safety) if own.safety else above.safety,
            workflows=(*above.workflows, own.name) if own.type in WORKFLOWS else above.workflows,
            delegations=depth if above.delegations is None else min(depth, above.delegations),
            job=above.job,
        )
        self.hooks = callbacks.owners_of(self)
        self.allowances = list(allowances)
        if own.budget:
            self.allowances.append(Allowance(own.name, own.budget, journal.session, branch.path))

    @cached_property
    def effects(self) -> Effects:
        """Only for what the journal calls, which it does only in a live run."""
        assert self.stage.effects
        return self.stage.effects.of(self.member) if self.member else self.stage.effects

    @property
    def messages(self) -> list[Message]:
        return self._past.before(self.conversation).whole(self.journal.run)

    def blueprint(self, branch: Branch | None = None) -> Blueprint:
        if not self.journal.run.inherited:
            return self._blueprint
        return self.stage.blueprint(branch or self.branch, self.member)

    def notes(self, name: str, **values: str) -> list[Message]:
        """A message for one request, if the model needs it. It stays out of the conversation."""
        text = prompt(self.blueprint(), name, **values)
        return [Message(role="user", text=text)] if text else []

    def correction(self, reply: str, reason: str) -> list[Message]:
        """Notes that show the model its reply, and what is wrong with it."""
        shown = reply[: self.definition.max_result_chars] or "(no text)"
        return [Message(role="assistant", text=shown), *self.notes("correction", reason=reason)]

    async def prepare(self) -> str | None:
        """Take in what the state now says. Gives the instruction, if that is a template."""
        if self._fragments is None:
            gathers = self.definition.knowledge or self.blueprint().host
            self._fragments = await assembly.assemble(self) if gathers else []
        self._disclose()
        if not is_template(self.definition.instruction):
            return None
        changes = self.journal.run.changed_at(self.branch.address)
        if not self._instruction or self._instruction[0] != changes:
            text = await evaluate(self, self.branch, "instruction", self.brief)
            self._instruction = changes, text
        return self._instruction[1]

    def has_new_skills(self) -> bool:
        """Whether one has been activated since the model was last asked."""
        before = self._skills
        self._disclose()
        return bool(self._skills.keys() - before.keys())

    async def ask(
        self, purpose: Purpose | Frame, *notes: Message, branch: Branch | None = None
    ) -> ModelResponded:
        """The model's reply to the conversation, as the callbacks leave it."""
        streamed = not (branch or self.member or self.definition.output_type)
        branch = branch or self.branch
        instruction = None if isinstance(purpose, Frame) else await self.prepare()

        def frame() -> Frame:
            blueprint, skills, summary = self.blueprint(branch), self._skills, self._past.summary
            offered = assembly.disclosed(blueprint, [*skills]) if blueprint.skills else blueprint
            made = (
                purpose if isinstance(purpose, Frame) else frame_for(offered, purpose, instruction)
            )
            adds = blueprint.skills or summary
            return assembly.extended(made, blueprint, skills, summary) if adds else made

        return await self.send(branch, frame, await self._fitted(branch, frame, notes), streamed)

    async def send(
        self,
        branch: Branch,
        frame: Callable[[], Frame],
        shown: Shown,
        streamed: bool = False,
    ) -> ModelResponded:
        if not self.hooks:
            return await self._attempt(branch, frame, shown, streamed)
        self.asked = frame()
        edit = await callbacks.before_model(self, branch, self.asked, shown.whole(self.journal.run))
        if edit.responded:
            return edit.responded
        # Text that a callback may yet hold back must not reach the caller first.
        streamed = streamed and not self.hooks.keys() & ("after_model", "after_agent")
        responded = await self._attempt(
            branch, lambda: edit.applied(frame()), Shown(range(0), edit.messages), streamed
        )
        return await callbacks.after_model(self, branch, responded)

    def adopt(self, calls: Sequence[ToolCall], recovered: bool = False) -> Message:
        """An assistant message for calls that a model did not make natively."""
        at = self.branch.next()
        prefix = f"call_{self.journal.run.history}_{at['ordinal']}"
        named = [c.model_copy(update={"id": f"{prefix}_{n}"}) for n, c in enumerate(calls)]
        message = Message(role="assistant", calls=tuple(named))
        return self.journal.note(MessageAdded(**at, message=message, recovered=recovered)).message

    async def best_effort(self, reason: BestEffort, cause: str) -> Answer:
        """An answer from what has been gathered, when the strategy cannot go on."""
        try:
            responded = await self.ask("answer", *self.notes("best_effort"))
        except RunFailed as failure:
            raise RunFailed(f"{cause}, and then {failure}") from None
        if not responded.reply.text.strip():
            raise RunFailed(f"{cause}, and then gave no answer")
        return await self.conclude(responded.reply.text, reason)

    async def conclude(self, final: Message | str, best_effort: BestEffort | None = None) -> Answer:
        """End the conversation on this answer, once it fits the agent's `output_type`."""
        message = Message(role="assistant", text=final) if isinstance(final, str) else final
        value: Json = message.text
        if self.definition.output_type:
            value = await self._validated(message.text, MAX_CORRECTIONS)
            message = Message(role="assistant", text=as_text(value))
        self.conversation.append(message)
        return Answer(value, best_effort)

    async def conclude_with(self, value: Json) -> Json:
        """The same for an answer that no model of this agent's wrote, and none can correct."""
        if self.definition.output_type:
            value = await self._validated(as_text(value), 0)
        self.conversation.append(Message(role="assistant", text=as_text(value)))
        return value

    def _disclose(self) -> None:
        if (blueprint := self.blueprint()).skills:
            state = self.journal.run.state(self.branch.address)
            self._skills = assembly.active_skills(blueprint, state)
            offered = assembly.disclosed(blueprint, [*self._skills]).tools
            self.tools = {tool.name: tool for tool in offered}

    async def _fitted(
        self, branch: Branch, frame: Callable[[], Frame], notes: Sequence[Message]
    ) -> Shown:
        """To fit the window, older turns give way first, then results, and then the fragments."""
        past, fragments, own = self._past, self._fragments or [], [*self.conversation, *notes]
        if not (window := self.blueprint(branch).window):
            return past.before([*fragments, *own])
        others = frame().tokens + tokens_of([*fragments, *own])
        if others + past.tokens <= room_in(window):
            return past.before([*fragments, *own])
        await past.compact(branch, window, others)
        room = room_in(window) - frame().tokens - past.tokens
        for some in ([*fragments, *own], own):
            if tokens_of(shorter := squeezed(some, room)) <= room:
                break
        else:
            if self.definition.context_window:  # The model's own is left to the model to judge.
                raise RunFailed(
                    f"the request would have about {frame().tokens + tokens_of(shorter):,} tokens, "
                    f"and a context_window of {window:,} has room for {room_in(window):,}"
                )
        return past.before(shorter)

    async def _attempt(
        self, branch: Branch, framed: Callable[[], Frame], shown: Shown, streamed: bool
    ) -> ModelResponded:
        """Each attempt is an effect of its own."""
        parts = shown.parts(self.journal.run)
        attempt, delay = 0, 0.0
        while True:
            self.asked = frame = framed()
            self.journal.store(frame)
            request = ModelRequested(
                **branch.next(),
                frame=frame.digest,
                messages=parts,
                digest=self.stage.digests.of(frame, shown, self.journal.run),
            )
            effect = ModelEffect(
                self, request, frame, attempt, streamed and not frame.output_schema
            )
            outcome = await self.journal.perform(effect, delay)
            if isinstance(outcome, ModelResponded):
                return outcome
            if outcome.retry_in is None:
                tries = f" after {attempt + 1} attempts" if attempt else ""
                raise RunFailed(f"{outcome.model} failed{tries}: {outcome.error}")
            attempt, delay = attempt + 1, outcome.retry_in

    async def _validated(self, text: str, corrections: int) -> Json:
        while True:
            at = self.branch.next()
            validate = partial(self._validate, at, text)
            verdict = await self.journal.decide(at, validate, OutputValidated, ReplyRejected)
            if isinstance(verdict, OutputValidated):
                return verdict.value
            if not corrections:
                raise RunFailed(f"the answer does not fit output_type: {verdict.reason}")
            corrections -= 1
            text = (await self.ask("answer", *self.correction(text, verdict.reason))).reply.text

    async def _validate(self, at: At, text: str) -> OutputValidated | ReplyRejected:
        return await self.effects.validate_output(at, text)
