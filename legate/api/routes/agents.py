"""Agents' definitions."""

from typing import Annotated

from fastapi import APIRouter, Path
from fastapi.responses import PlainTextResponse

from legate.api import problems
from legate.api.access import App
from legate.api.paths import Segment
from legate.application.agents import AgentRow

router = APIRouter(prefix="/agents/{name}", tags=["agents"], responses=problems.declared(404))

AgentName = Annotated[Segment, Path(description="The `/` of a namespace is written `%2F`.")]


@router.get("")
def get_agent(legate: App, name: AgentName) -> AgentRow:
    """An agent's definition, and whether it takes runs."""
    return legate.agents.status(name)


@router.get("/mermaid", response_class=PlainTextResponse)
def draw_agent(legate: App, name: AgentName) -> str:
    """A Mermaid flowchart of an agent and its team."""
    return legate.agents.export(name, "mermaid")
