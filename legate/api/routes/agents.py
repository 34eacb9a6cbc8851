"""Reading agents, and running them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Path
from fastapi.responses import PlainTextResponse
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.commands import NO_QUERY, Command, RunResult
from legate.api.paths import Segment
from legate.api.threads import on_own_thread
from legate.application.agent import agent_of, source_of
from legate.application.agents import AgentRow
from legate.domain.values import Json

router = APIRouter(prefix="/agents/{name}", tags=["agents"], responses=problems.declared(404))

AgentName = Annotated[Segment, Path(description="The `/` of a namespace is written `%2F`.")]


class NewRun(Command):
    input: str
    session_id: str | None = Field(None, description="An unknown id starts that session.")
    user_id: str | None = None
    state: dict[str, Json] | None = None
    transfer_to: str | None = Field(None, description="A delegate to hand the input to.")
    wait: Literal[True] = Field(description="The reply comes when the run has ended or waits.")


@router.get("")
def get_agent(legate: App, name: AgentName) -> AgentRow:
    """An agent's definition, and whether it takes runs."""
    return legate.agents.status(name)


@router.get("/mermaid", response_class=PlainTextResponse)
def draw_agent(legate: App, name: AgentName) -> str:
    """A Mermaid flowchart of an agent and its team."""
    return legate.agents.export(name, "mermaid")


@router.post("/runs", dependencies=[NO_QUERY], responses=problems.declared(400, 409, 413, 502))
@on_own_thread
def run_agent(legate: App, name: AgentName, run: NewRun) -> RunResult:
    """Run one turn."""
    options = run.model_dump(include={"session_id", "user_id", "state"})
    # An object of its own, since stopping a shared one would disturb other requests.
    with agent_of(source_of(legate.agents.get(name)), legate) as agent:
        if run.transfer_to is None:
            return RunResult.of(agent.ask(run.input, **options))
        return RunResult.of(agent.transfer_to(run.transfer_to, run.input, **options))
