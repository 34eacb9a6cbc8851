"""Running a plan's agent in the plan's sessions."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from legate.application import logs
from legate.application.blueprints import finished
from legate.application.recording import OnEvent
from legate.application.results import Question
from legate.application.running import Runner
from legate.application.sources import Source
from legate.application.starting import Started
from legate.application.teams import source_named
from legate.application.waiting import only_waits
from legate.domain.change_plans import ChangePlan
from legate.domain.context import Fragment
from legate.domain.limits import Above, Safety
from legate.domain.plan_events import SessionClosed
from legate.domain.session import Session
from legate.domain.values import as_text
from legate.plans import hydration, lending
from legate.plans.tools import tools_for
from legate.plans.workspace import Workspace
from legate.runtime.effects import Allowance, Cast, Gather
from legate.tools.calling import call_user

_PAYER = "the plan"


class Host:
    """The plan's agent and its team, for the strategy or else for the operations."""

    def __init__(
        self, runner: Runner, plan: ChangePlan, workspace: Workspace, may_write: bool
    ) -> None:
        self._runner = runner
        self._plan = plan
        self._workspace = workspace
        self._may_write = may_write and bool(workspace.writable)
        self._lent = {tool.name: tool for tool in tools_for(workspace, self._may_write)}
        self._pointed: set[tuple[str, str | None]] = set()
        self._started: Started | None = None

    async def converse(self, session_id: str, task: str, on_event: OnEvent | None) -> None:
        runner, plan = self._runner, self._plan
        source = source_named(runner.core, plan.order.agent)
        self._started = self._started or await Started.start(source, runner, self._adapted)
        above = Above(safety=() if self._may_write else (Safety(read_only=True),))
        question = Question(task, session_id, None, {}, above=above)
        self._started.check(question)
        team = await self._started.cast()
        root, *others = map(self._hosted, (team.members | {team.name: team.with_team([])}).values())
        cast = root.with_team(others)
        async with runner.owners.own(session_id) as owned:
            if not (run := owned.session.run):
                await runner.begin(owned, cast, question)
            elif run.finished or only_waits(runner.core.log, run):
                return
            elif run.blueprint != cast.blueprint.digest:  # Its tools may no longer be there.
                await runner.close(owned, "interrupted")
                return
            else:
                await runner.claim(owned, run)
            left = plan.budget.left(plan.spent())
            allowances = [Allowance(_PAYER, left, owned.session, ())] if left else []
            with logs.about(session_id):
                await runner.run(owned, cast, on_event, allowances=allowances)

    async def stop(self) -> None:
        if self._started:
            await self._started.stop()

    def _adapted(self, member: Source) -> Source:
        project, servers = self._runner.core.settings.project or Path.cwd(), []
        for written in member.definition.mcp_servers:
            server, is_pointed = lending.pointed(written, self._workspace, project)
            servers.append(server)
            self._pointed |= {(member.name, server.name)} if is_pointed else set()
        definition = member.definition.model_copy(update={"mcp_servers": tuple(servers)})
        if definition.type != "llm":
            return replace(member, definition=definition)
        return replace(
            member,
            definition=lending.for_plan(definition, self._lent),
            tools={**member.tools, **self._lent},
            place=self._workspace.place,
            planner=None,
            parse_output=None,
            typed_output=False,
        )

    def _hosted(self, member: Cast) -> Cast:
        blueprint = member.blueprint
        specs = [
            spec
            for spec in blueprint.tools
            if self._may_write or spec.effect == "read" or blueprint.definition.type != "llm"
        ]
        tools = {spec.name: member.tools[spec.name] for spec in specs if spec.name in member.tools}
        for spec in (spec for spec in specs if spec.name in tools):
            if (member.name, spec.server) in self._pointed:
                tools[spec.name] = lending.within(tools[spec.name], self._workspace)
            elif spec.effect != "read" and tools[spec.name] is not self._lent.get(spec.name):
                tools[spec.name] = lending.guarded(tools[spec.name])
        hosted = blueprint.but(tools=tuple(specs), host=f"plan {self._plan.id}")
        gather = partial(self._gather, member.gather)
        return replace(
            member, blueprint=finished(self._runner.core, hosted), tools=tools, gather=gather
        )

    async def _gather(self, own: Gather | None, request: str) -> list[Fragment]:
        found: list[Fragment] = await call_user(hydration.fragments, self._plan, self._workspace)
        return found + (await own(self._plan.order.goal) if own else [])


def outcome_of(session: Session, plan: ChangePlan) -> SessionClosed | None:
    if not (end := session.run and session.run.finished):
        return None
    if end.status == "success":
        answer = as_text(end.answer)
        return SessionClosed(spent=session.spent, answer=answer, partial=bool(end.best_effort))
    error = end.error or end.status
    if found := re.search(rf"for {_PAYER}, the budget run_(\w+) is", error):
        error = (
            f"the plan's budget of {found[1]}, {getattr(plan.budget, found[1]):.10g}, does not "
            f"cover the next call; `legate plan budget {plan.id} {found[1]}=N` raises it"
        )
    return SessionClosed(spent=session.spent, error=error)
