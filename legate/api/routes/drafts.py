"""Agents and tools that a model writes."""

from fastapi import APIRouter

from legate.api import problems
from legate.api.access import App
from legate.api.names import check_model
from legate.api.schemas import NO_QUERY, Command
from legate.application.generators.service import Generated, Kind

router = APIRouter(prefix="/drafts", tags=["agents"], dependencies=[NO_QUERY])


class NewDraft(Command):
    kind: Kind
    description: str
    model: str | None = None


@router.post("", responses=problems.declared(409, 413, 502))
async def write_draft(legate: App, asked: NewDraft) -> Generated:
    """Have a model write an agent's YAML or a tool's Python. It is checked, not saved or run."""
    check_model(legate, asked.model)
    return await legate.generators.draft_async(asked.kind, asked.description, asked.model)
