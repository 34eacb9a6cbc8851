"""Building an agent's requests to its model, from its conversation, context and skills."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from legate.domain.agent.definition import is_template
from legate.domain.messages import Message
from legate.domain.session.contents import Blueprint, Frame
from legate.domain.session.context import room_in, tokens_of
from legate.domain.session.events import BestEffort, ModelResponded, OutputValidated, Path
from legate.domain.values import Json, as_text
from legate.runtime.behaviour import behaviour_of
from legate.runtime.context import assembly
from legate.runtime.context.compaction import Past, squeezed
from legate.runtime.context.encoding import Shown
from legate.runtime.context.frames import Purpose, frame_for, plain_frame, prompt
from legate.runtime.effects import callbacks
from legate.runtime.effects.model import CallFailed, send_request
from legate.runtime.effects.templates import evaluate
from legate.runtime.journal import Branch, RunFailed
from legate.runtime.parsing import planned_tools
from legate.runtime.turn import Answer, Turn, accepted

MAX_CORRECTIONS = 2
_LEAST_WINDOW = 600


class Question(NamedTuple):
    """The purpose of a planner's own request."""

    instruction: str | None
    schema: dict[str, Json] | None


class Prompter:
    """Asks the model during one turn, on behalf of a strategy."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._past = Past(turn)
        self._windows: dict[str, int] = {}
        """For each model that has refused a request as too long, the window to keep within."""
        self._blockers: list[Blueprint] = []
        """The models that have blocked this turn, and so would if the turn came back to them."""
        self._skills: dict[str, str] = {}
        self._fragments: list[Message] | None = None
        self._changes: list[Path] | None = None

    @property
    def messages(self) -> list[Message]:
        """The earlier turns that the model sees, followed by this turn's conversation."""
        return self._past.before(self.turn.conversation).whole(self.turn.journal.run)

    def notes(self, name: str, **values: str) -> list[Message]:
        """The named prompt as a message for one request, if this model needs that prompt."""
        text = prompt(self.turn.blueprint(), name, **values)
        return [Message(role="user", text=text)] if text else []

    def correction(self, reply: str, reason: str) -> list[Message]:
        """Notes that show the model its reply, and what is wrong with it."""
        shown = reply[: self.turn.definition.max_result_chars] or "(no text)"
        return [Message(role="assistant", text=shown), *self.notes("correction", reason=reason)]

    async def prepare(self) -> str | None:
        """Load the context and active skills. Returns the rendered instruction, if a template."""
        if self._fragments is None:
            gathers = self.turn.definition.knowledge or self.turn.blueprint().host
            self._fragments = await assembly.assemble(self.turn) if gathers else []
        self._disclose()
        if not is_template(self.turn.definition.instruction):
            return None
        turn, branch = self.turn, self.turn.branch
        changes, shown = turn.journal.run.changed_at(branch.address), turn.shown_input(branch)
        if not turn.rendered or (self._changes, turn.rendered[0]) != (changes, shown):
            turn.rendered = shown, await evaluate(turn, branch, "instruction", shown)
            self._changes = changes
        return turn.rendered[1]

    def has_new_skills(self) -> bool:
        """True if a skill has been activated since the model was last asked."""
        before = self._skills
        self._disclose()
        return bool(self._skills.keys() - before.keys())

    async def ask(
        self, purpose: Purpose | Question, *notes: Message, branch: Branch | None = None
    ) -> ModelResponded:
        """The model's reply to the conversation, as the callbacks leave it."""
        streamed = not (branch or self.turn.member)
        branch = branch or self.turn.branch
        instruction = await self.prepare() if isinstance(purpose, str) else purpose.instruction

        def frame() -> Frame:
            blueprint, skills = self.turn.blueprint(branch), self._skills
            offered = assembly.disclosed(blueprint, [*skills]) if blueprint.skills else blueprint
            if isinstance(purpose, str):
                made = frame_for(offered, purpose, instruction)
            else:
                made = plain_frame(blueprint, instruction, output_schema=purpose.schema)
            adds = blueprint.skills or self._past.summary
            return assembly.extended(made, blueprint, skills, self._past.summary) if adds else made

        failures: list[str] = []
        failed = [*self._blockers]
        while True:
            blueprint = self.turn.blueprint(branch)
            try:
                return await self._send(branch, frame, notes, streamed)
            except CallFailed as failure:
                failures.append(str(failure))
                failed.append(blueprint)
                if failure.blocked and self.turn.has_fallback(branch):
                    self._blockers.append(blueprint)
            if not self.turn.fall_back(branch, failed):
                raise RunFailed("; then ".join(failures))

    async def screen(self) -> ModelResponded | None:
        """Pass the input through `before_model` callbacks, for what stands in for the model.

        Returns the reply that one gave instead.
        """
        turn = self.turn
        screens = "before_model" in turn.hooks and behaviour_of(turn.journal.run).screens_history
        if not screens or turn.verdict(turn.branch).passed:
            return None
        frame = plain_frame(turn.blueprint(), None)
        return (await callbacks.before_model(turn, turn.branch, frame, self.messages)).responded

    async def best_effort(self, reason: BestEffort, cause: str) -> Answer:
        """An answer from what has been gathered, when the strategy cannot go on."""
        try:
            responded = await self.ask("answer", *self.notes("best_effort"))
        except RunFailed as failure:
            raise RunFailed(f"{cause}, and then {failure}") from None
        text = responded.reply.text
        if not text.strip() or self.is_plan(text):
            raise RunFailed(f"{cause}, and then gave no answer")
        return await self.conclude(text, reason)

    def is_plan(self, text: str) -> bool:
        """True if `text` is a plan for this agent's tools, which is never taken for an answer."""
        if not behaviour_of(self.turn.journal.run).plans_after_results:
            return False
        return any(name in self.turn.tools for name in planned_tools(text))

    async def conclude(self, final: Message | str, best_effort: BestEffort | None = None) -> Answer:
        """End the conversation on this answer, once it fits the agent's `output_type`."""
        message = Message(role="assistant", text=final) if isinstance(final, str) else final
        value: Json = message.text
        if self.turn.definition.output_type:
            value, is_cut = await self._corrected(message.text)
            if is_cut and behaviour_of(self.turn.journal.run).distrusts_cut_replies:
                best_effort = "truncated"
            message = Message(role="assistant", text=as_text(value))
        self.turn.conversation.append(message)
        return Answer(value, best_effort)

    def _disclose(self) -> None:
        if (blueprint := self.turn.blueprint()).skills:
            state = self.turn.journal.run.state(self.turn.branch.address)
            self._skills = assembly.active_skills(blueprint, state)
            offered = assembly.disclosed(blueprint, [*self._skills]).tools
            self.turn.tools = {tool.name: tool for tool in offered}

    async def _send(
        self, branch: Branch, frame: Callable[[], Frame], notes: Sequence[Message], streamed: bool
    ) -> ModelResponded:
        """Send a request, and then a shorter one for as long as the model finds it too long."""
        turn, blueprint = self.turn, self.turn.blueprint(branch)
        refusal, refused = None, 0
        while True:
            shown = None
            try:
                shown = await self._fitted(branch, frame, notes)
                if refusal and self._size(frame(), shown) >= refused > 0:
                    break
                return await send_request(turn, branch, frame, shown, streamed)
            except CallFailed as failure:
                if not (failure.overflow and "summarise" in blueprint.prompts):
                    raise
                refusal = failure
            refused = self._size(frame(), shown) if shown else refused
            window = min(filter(None, [refused, self._window(branch)])) * 2 // 3
            if window < _LEAST_WINDOW:
                break
            self._windows[blueprint.model] = window
        raise CallFailed(f"{refusal}; the request is too long even with its history cut", True)

    def _size(self, frame: Frame, shown: Shown) -> int:
        return frame.tokens + tokens_of(shown.whole(self.turn.journal.run))

    def _window(self, branch: Branch) -> int | None:
        blueprint = self.turn.blueprint(branch)
        return self._windows.get(blueprint.model) or blueprint.window

    async def _fitted(
        self, branch: Branch, frame: Callable[[], Frame], notes: Sequence[Message]
    ) -> Shown:
        """Fit a request to the window: summarise history, then cut results, then drop context."""
        past, fragments, own = self._past, self._fragments or [], [*self.turn.conversation, *notes]
        if (blueprint := self.turn.blueprint(branch)) is self.turn.own_blueprint(branch):
            if behaviour_of(self.turn.journal.run).returns_to_models:
                past.use_own_summary()
        elif self._window(branch):
            past.use_summary(blueprint.model)
        if not (window := self._window(branch)):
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
            # The model's own window is left to the model to judge.
            if window == self.turn.blueprint(branch).definition.context_window:
                raise RunFailed(
                    f"the request would have about {frame().tokens + tokens_of(shorter):,} tokens, "
                    f"and a context_window of {window:,} has room for {room_in(window):,}"
                )
        return past.before(shorter)

    async def _corrected(self, text: str) -> tuple[Json, bool]:
        """Validate an answer, asking the model to correct it while it does not fit.

        Returns the value, and whether it is from a correction that was cut off.
        """
        verdict, is_cut = await self.turn.validate(text), False
        for _ in range(MAX_CORRECTIONS):
            if isinstance(verdict, OutputValidated):
                break
            reply = (await self.ask("answer", *self.correction(text, verdict.reason))).reply
            text, is_cut = reply.text, reply.truncated
            verdict = await self.turn.validate(text)
        return accepted(verdict), is_cut
