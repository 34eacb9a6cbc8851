"""Running a plan's agent in the plan's sessions."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from legate.application.binding.active_agent import ActiveAgent
from legate.application.binding.blueprints import complete_blueprint
from legate.application.binding.team import spec_named
from legate.application.definitions.spec import AgentSpec
from legate.application.results import OnEvent, new_run_id
from legate.application.runs.pool import on_run_loop
from legate.application.runs.runner import Runner
from legate.application.runs.triggers import SingleRun
from legate.domain.change_plan.aggregate import ChangePlan
from legate.domain.change_plan.events import SessionClosed
from legate.domain.limits import InheritedLimits, Safety
from legate.domain.session.aggregate import Session
from legate.domain.session.context import Fragment
from legate.domain.session.lifecycle import Action, next_in_single_run
from legate.domain.session.requests import RunRequest
from legate.domain.values import as_text
from legate.plans import agent_adapter, context
from legate.plans.tools import tools_for
from legate.plans.workspace import Workspace
from legate.runtime.environment import BoundAgent, Gather, ScopedBudget
from legate.tools.user_code import call_user


@dataclass
class _PlanStep(SingleRun):
    """A session of a plan, which spends from the plan's budget."""

    plan: ChangePlan = field(kw_only=True)

    def next_action(self, session: Session, blocked: bool) -> Action | None:
        if is_namesake(session, self.plan):
            return None
        return next_in_single_run(session, blocked, self.request, self.agent.blueprint.digest)

    def budgets(self, session: Session) -> Sequence[ScopedBudget]:
        plan = self.plan
        left = plan.budget.left(plan.spent())
        run = session.require_open_run()
        return [ScopedBudget("the plan", left, session, run, (), self._explain)] if left else []

    def _explain(self, measure: str) -> str:
        return (
            f"the plan's budget of {measure}, {getattr(self.plan.budget, measure):.10g}, does not "
            f"cover the next call; `legate plan budget {self.plan.id} {measure}=N` raises it"
        )


class Host:
    """The plan's agent and its team, for the strategy or else for the operations."""

    def __init__(
        self, runner: Runner, plan: ChangePlan, workspace: Workspace, may_write: bool
    ) -> None:
        self._runner = runner
        self._plan = plan
        self._workspace = workspace
        self._may_write = may_write and bool(workspace.writable)
        self._sandbox_tools = {tool.name: tool for tool in tools_for(workspace, self._may_write)}
        self._pointed: set[tuple[str, str | None]] = set()
        self._started: ActiveAgent | None = None

    async def converse(self, session_id: str, task: str, on_event: OnEvent | None) -> None:
        """Start the session or go on with it, until it ends or waits for a person."""
        await on_run_loop(self._converse(session_id, task, on_event))

    async def stop(self) -> None:
        if self._started:
            await on_run_loop(self._started.stop())

    async def _converse(self, session_id: str, task: str, on_event: OnEvent | None) -> None:
        runner, plan = self._runner, self._plan
        agent_spec = spec_named(runner.ctx, plan.order.agent)
        self._started = self._started or await ActiveAgent.start(
            agent_spec, runner.ctx, self._adapted
        )
        above = InheritedLimits(safety=() if self._may_write else (Safety(read_only=True),))
        request = RunRequest(task, session_id, new_run_id(), limits=above)
        self._started.check(request)
        team = await self._started.bind()
        root, *others = map(self._hosted, (team.members | {team.name: team.with_team([])}).values())
        bound = root.with_team(others)
        await runner.advance(session_id, _PlanStep(request, bound, plan=plan, on_event=on_event))

    def _adapted(self, member: AgentSpec) -> AgentSpec:
        project, servers = self._runner.ctx.settings.project or Path.cwd(), []
        for written in member.definition.mcp_servers:
            server, is_pointed = agent_adapter.pointed(written, self._workspace, project)
            servers.append(server)
            self._pointed |= {(member.name, server.name)} if is_pointed else set()
        definition = member.definition.model_copy(update={"mcp_servers": tuple(servers)})
        if definition.type != "llm":
            return replace(member, definition=definition)
        return replace(
            member,
            definition=agent_adapter.for_plan(definition, self._sandbox_tools),
            tools={**member.tools, **self._sandbox_tools},
            place=self._workspace.place,
            planner=None,
            parse_output=None,
            typed_output=False,
        )

    def _hosted(self, member: BoundAgent) -> BoundAgent:
        blueprint = member.blueprint
        specs = [
            spec
            for spec in blueprint.tools
            if self._may_write or spec.effect == "read" or blueprint.definition.type != "llm"
        ]
        tools = {spec.name: member.tools[spec.name] for spec in specs if spec.name in member.tools}
        for spec in (spec for spec in specs if spec.name in tools):
            if (member.name, spec.server) in self._pointed:
                tools[spec.name] = agent_adapter.within(tools[spec.name], self._workspace)
            elif spec.effect != "read" and tools[spec.name] is not self._sandbox_tools.get(
                spec.name
            ):
                tools[spec.name] = agent_adapter.guarded(tools[spec.name])
        hosted = blueprint.but(tools=tuple(specs), host=_host_of(self._plan))
        gather = partial(self._gather, member.gather)
        return replace(
            member,
            blueprint=complete_blueprint(self._runner.ctx, hosted),
            tools=tools,
            gather=gather,
        )

    async def _gather(self, own: Gather | None, request: str) -> list[Fragment]:
        found: list[Fragment] = await call_user(context.fragments, self._plan, self._workspace)
        return found + (await own(self._plan.order.goal) if own else [])


def _host_of(plan: ChangePlan) -> str:
    return f"plan {plan.id}"


def is_namesake(session: Session, plan: ChangePlan) -> bool:
    """True if someone else began a session under the id that the plan chose for one of its own."""
    return bool(session.started) and session.host != _host_of(plan)


def outcome_of(session: Session, plan: ChangePlan) -> SessionClosed | None:
    if is_namesake(session, plan):
        return SessionClosed(error=f"the session id {session.name!r} is taken; execute again")
    if not (end := session.run and session.run.finished):
        return None
    if end.status == "success":
        answer = as_text(end.answer)
        return SessionClosed(spent=session.spent, answer=answer, partial=bool(end.best_effort))
    return SessionClosed(spent=session.spent, error=end.error or end.status)
