"""The state of one agent's part in a run, which strategies and effects work on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from legate.domain.agent.definition import WORKFLOWS, Hook
from legate.domain.attachments import Attachment
from legate.domain.limits import InheritedLimits
from legate.domain.messages import Message, ToolCall
from legate.domain.session.contents import Blueprint, Frame
from legate.domain.session.deferred import still_current
from legate.domain.session.events import (
    BestEffort,
    MessageAdded,
    OutputValidated,
    ReplyRejected,
    ToolRequested,
)
from legate.domain.session.run import Origin
from legate.domain.values import Json, as_text
from legate.runtime.attachments import sent_by_user
from legate.runtime.behaviour import behaviour_of
from legate.runtime.context.encoding import RollingDigest
from legate.runtime.environment import LiveEnvironment, ScopedBudget
from legate.runtime.guardrails import Recipient, Verdict, as_seen_by, screened_request, verdict_on
from legate.runtime.journal import Branch, Journal, RunFailed
from legate.runtime.parsing import read_object, unwrapped, written_calls

CUT_SHORT: dict[BestEffort | None, str] = {
    "iteration_cap": "the run reached max_iterations before it had finished",
    "loop": "the model kept repeating a call, and was stopped",
    "truncated": "the answer was cut off at the model's output limit",
    "partial": "some of the parallel agents failed",
    "call_only": "the call was carried out, but not the steps that were to follow it",
}
"""The best efforts that leave a run `incomplete`, and how its error says so."""


@dataclass(frozen=True)
class Answer:
    """An agent's answer. `error` says what failed on the way, if the answer is partial."""

    value: Json
    best_effort: BestEffort | None = None
    error: str | None = None
    attachments: tuple[Attachment, ...] = ()
    """The files that tools returned on the way."""

    @property
    def fields(self) -> dict[str, Any]:
        """It as the fields of `child.finished` or `run.finished`."""
        said = {"answer": self.value, "attachments": self.attachments}
        return said | {"best_effort": self.best_effort, "error": self.error}


@dataclass(frozen=True)
class AgentInput:
    """What an agent is asked: the request, and the latest answers of those before it."""

    request: str
    earlier: Mapping[str, Json] = field(default_factory=dict)
    attachments: tuple[Attachment, ...] = ()
    """The request's files, and then those of the `earlier` answers."""
    earlier_files: Mapping[str, tuple[Attachment, ...]] = field(default_factory=dict)
    """The files of each earlier answer, less any that came with the request."""

    def after(self, agent: str, answer: Answer) -> AgentInput:
        passed = set(chain(*self.earlier_files.values()))
        own = tuple(each for each in self.attachments if each not in passed)
        others = {name: value for name, value in self.earlier.items() if name != agent}
        files = {name: value for name, value in self.earlier_files.items() if name != agent}
        files[agent] = tuple(each for each in answer.attachments if each not in own)
        attachments = (*own, *dict.fromkeys(chain(*files.values())))
        return AgentInput(self.request, others | {agent: answer.value}, attachments, files)


@dataclass(frozen=True)
class RunContext:
    """What the agents of a run share. `instead` stands in for the recorded blueprints.

    `play` takes any agent through its turn, which its children's strategies could not import.
    """

    journal: Journal
    digests: RollingDigest
    effects: LiveEnvironment | None
    instead: Blueprint | None
    play: Callable[[Turn], Awaitable[Answer]]
    recipients: list[Recipient] = field(default_factory=list)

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
    `budgets` are the limits of those above it, and its own.
    """

    def __init__(
        self,
        run_context: RunContext,
        branch: Branch,
        member: str | None,
        agent_input: AgentInput,
        message: Message,
        above: InheritedLimits,
        budgets: Sequence[ScopedBudget],
    ) -> None:
        self.run_context = run_context
        self.journal = journal = run_context.journal
        self.branch = branch
        self.member = member
        self.agent_input = agent_input
        self.above = above
        self._blueprint = run_context.blueprint(branch, member)
        self.definition = own = self._blueprint.definition
        self._fallback = 0
        self.tools = {tool.name: tool for tool in self.blueprint().tools}
        self.follows_up = member is None and journal.run.started.follows is not None
        """True for the agents of a follow-up run, down to the one whose call it makes."""
        self.asked: Frame | None = None
        self.rendered: tuple[AgentInput, str] | None = None
        """The input that the instruction was last rendered with, and the text that it gave."""
        self.conversation = [message]
        self.later_steps: tuple[str, ...] = ()
        """The tools of the steps that are to follow the present one in its plan."""
        depth = own.max_delegation_depth
        self.chain = InheritedLimits(
            agents=(*above.agents, own.name),
            safety=(*above.safety, own.safety) if own.safety else above.safety,
            workflows=(*above.workflows, own.name) if own.type in WORKFLOWS else above.workflows,
            delegations=depth if above.delegations is None else min(depth, above.delegations),
            job=above.job,
            is_twin=above.is_twin,
        )
        self.hooks = self._callback_owners()
        self.budgets = list(budgets)
        if own.budget:
            place = journal.session, journal.run, branch.path
            self.budgets.append(ScopedBudget(own.name, own.budget, *place))

    @cached_property
    def effects(self) -> LiveEnvironment:
        """This agent's live environment. Use it only within an effect, as a replay has none."""
        assert self.run_context.effects
        return self.run_context.effects.of(self.member) if self.member else self.run_context.effects

    @cached_property
    def recipient(self) -> Recipient:
        workflows, agents = self.above.workflows, self.above.agents
        return Recipient(
            self.member,
            self.branch.path,
            self.agent_input.request,
            self.conversation[0].text,
            has_model=self.definition.type in ("llm", "a2a"),
            is_gated="before_agent" in self.hooks,
            is_step=bool(workflows) and workflows[-1] == agents[-1],
            screeners=self.hooks.get("before_model", ()),
            attachments=self.agent_input.attachments,
        )

    def verdict(self, branch: Branch) -> Verdict:
        """What callbacks have made of its prompt, as far as `branch` has come."""
        return verdict_on(self.journal.run, self.recipient, branch.address)

    def rewrite(self, branch: Branch) -> str | None:
        """What callbacks have put in place of its request, as far as `branch` has come."""
        run = self.journal.run
        if self.follows_up and run.started.follows:
            return run.started.follows.rewrite
        if "before_model" not in self.hooks:
            return None
        return screened_request(self.recipient, self.verdict(branch))

    def shown_input(self, branch: Branch) -> AgentInput:
        """Its input as its model may see it."""
        asked, text = self.agent_input, self.rewrite(branch)
        if asked.attachments and "before_model" in self.hooks:
            if self.follows_up:  # The history has what the callbacks had let through.
                left = self.files_sent(self.journal.run.history)
                files = tuple(each for each in asked.attachments if each in left)
            else:
                files = self.verdict(branch).left_of(asked.attachments)
            asked = replace(asked, attachments=files)
        return replace(asked, request=text) if text else asked

    def files_sent(self, end: int, *below: str) -> tuple[Attachment, ...]:
        """The user's files in the history up to `end`.

        It leaves out those that callbacks have kept from this agent, one above it or one `below`.
        """
        session = self.journal.session
        files = sent_by_user(session.history[:end])
        for agent in (*self.chain.agents, *below) if files else ():
            left = set(sent_by_user(as_seen_by([agent], session, end)[:end]))
            files = tuple(each for each in files if each in left)
        return files

    def origin(self, request: ToolRequested) -> Origin:
        """Where a call was first asked for, which is here unless it has joined a deferred one."""
        run = self.journal.run
        asked, joined = self.agent_input, run.origins.get(request.address)
        files = still_current(asked.attachments, run, self.journal.session.history)
        return joined or Origin(
            request, asked.request, run.state(request.address), files, run.history
        )

    def blueprint(self, branch: Branch | None = None) -> Blueprint:
        """Its blueprint, on the model that it has come to."""
        own = self.own_blueprint(branch)
        # A fork on another model has no fallbacks from there on.
        return own.by_model[self._fallback] if 0 < self._fallback <= len(own.fallbacks) else own

    def model_effects(self, branch: Branch) -> LiveEnvironment:
        """The live environment of the model that it has come to."""
        is_own = self.blueprint(branch) is self.own_blueprint(branch)
        return self.effects if is_own else self.effects.on_fallback(self._fallback)

    def has_fallback(self, branch: Branch) -> bool:
        """True if another model is left to take over from the present one."""
        return self._fallback < len(self.own_blueprint(branch).fallbacks)

    def fall_back(self, branch: Branch, failed: Sequence[Blueprint]) -> bool:
        """Go on with the next model that is not among the `failed`. False if there is none."""
        models = self.own_blueprint(branch).by_model
        # The present one comes first, as a fork or another call of a planner's may have moved on.
        present = self._fallback if self._fallback < len(models) else 0
        earlier = range(present) if behaviour_of(self.journal.run).returns_to_models else ()
        for number in (*range(present, len(models)), *earlier):
            if not any(models[number] is each for each in failed):
                self._fallback = number
                return True
        return False

    def own_blueprint(self, branch: Branch | None) -> Blueprint:
        """Its blueprint on its own model, whichever it has come to."""
        if not self.journal.run.inherited:
            return self._blueprint
        return self.run_context.blueprint(branch or self.branch, self.member)

    def json_in(self, reply: str) -> str:
        """The call, plan or answer that a reply has wrapped in prose. Otherwise the reply."""
        if not behaviour_of(self.journal.run).unwraps_json:
            return reply
        text = unwrapped(reply)
        match read_object(text):
            case {"steps": list()} | {"answer": _}:
                return text
        calls = written_calls(text)
        return text if calls and all(call.name in self.tools for call in calls) else reply

    def adopt(self, calls: Sequence[ToolCall], recovered: bool = False) -> Message:
        """An assistant message for calls that a model did not make natively."""
        at = self.branch.next()
        prefix = f"call_{self.journal.run.history}_{at['ordinal']}"
        named = [c.model_copy(update={"id": f"{prefix}_{n}"}) for n, c in enumerate(calls)]
        message = Message(role="assistant", calls=tuple(named))
        return self.journal.note(MessageAdded(**at, message=message, recovered=recovered)).message

    async def conclude_with(self, value: Json) -> Json:
        """End the conversation with an answer that this agent's model did not write."""
        if self.definition.output_type:
            value = accepted(await self.validate(as_text(value)))
        self.conversation.append(Message(role="assistant", text=as_text(value)))
        return value

    async def validate(self, text: str) -> OutputValidated | ReplyRejected:
        """Check an answer against the agent's `output_type`, as a recorded effect."""
        at = self.branch.next()
        return await self.journal.decide(
            at, lambda: self.effects.validate_output(at, text), OutputValidated, ReplyRejected
        )

    def _callback_owners(self) -> dict[Hook, list[str]]:
        """For each hook, the agents whose callbacks run there, in order."""
        own, members = self.definition.name, self.run_context.blueprint(self.branch, None).members
        owners: dict[Hook, list[str]] = {}
        for name in dict.fromkeys((*self.chain.workflows, own)):
            for hook in members[name].callbacks if name in members else ():
                if name == own or not hook.endswith("agent"):
                    names = owners.setdefault(hook, [])
                    names.insert(len(names) if hook.startswith("before") else 0, name)
        return owners


def accepted(verdict: OutputValidated | ReplyRejected) -> Json:
    """The validated answer. Raises RunFailed if it was rejected."""
    if isinstance(verdict, ReplyRejected):
        raise RunFailed(f"the answer does not fit output_type: {verdict.reason}")
    return verdict.value
