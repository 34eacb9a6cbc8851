"""The pages of agents: their definitions, versions and team diagrams."""

import difflib
from typing import Any, Literal

from fastapi import Response

from legate.api.access import Serving, needs
from legate.api.documents import download
from legate.api.routes.agents import AgentName
from legate.api.web import agent_form
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage, Page
from legate.api.web.routing import page_router
from legate.api.web.team_diagram import diagram_of
from legate.application.agents.service import AgentRow, Precondition, VersionRow
from legate.application.definitions.files import write_definition
from legate.domain.agent.aggregate import AgentDefinition
from legate.domain.agent.definition import Definition
from legate.domain.errors import ConflictError, LegateError, NotFoundError

router = page_router()


@router.get("/agents")
def list_agents(page: CurrentPage) -> Response:
    return page.render("agents.html", agents=page.legate.agents.list())


@router.get("/new-agent", openapi_extra=needs("admin"))
def show_new_form(page: CurrentPage, like: str = "") -> Response:
    original = page.legate.agents.status(like) if like else None
    return _form(page, original, is_new=True)


@router.get("/agents/{name}")
def show_agent(page: CurrentPage, name: AgentName) -> Response:
    agent, picture, fault = page.legate.agents.status(name), None, None
    try:
        picture = diagram_of(page.legate.agents.team(name))
    except LegateError as error:
        fault = str(error)
    return page.render(
        "agent.html",
        **_head(page, agent),
        yaml=write_definition(agent.definition, as_json=False),
        picture=picture,
        fault=fault,
        sessions=page.legate.sessions.list(agent=name, limit=5),
    )


@router.get("/agents/{name}/edit", openapi_extra=needs("admin"))
def show_edit_form(page: CurrentPage, name: AgentName) -> Response:
    return _form(page, page.legate.agents.status(name), is_new=False)


@router.get("/agents/{name}/versions")
def show_versions(
    page: CurrentPage, name: AgentName, version: int | None = None, against: int | None = None
) -> Response:
    """List the versions, and compare two of them: by default the latest and the one before."""
    agent, history = page.legate.agents.status(name), page.legate.agents.history(name)
    version = agent.version if version is None else version
    against = version - 1 if against is None else against
    old, new = (_lines(_version(name, history, n) if n else None) for n in (against, version))
    diff = list(difflib.unified_diff(old, new, lineterm="", n=4))[2:]
    values = {"history": history, "version": version, "against": against, "diff": diff}
    return page.render("versions.html", **_head(page, agent), **values)


@router.get("/ui/agents/export")
def export_agent(
    page: CurrentPage, name: str, format: Literal["yaml", "json"] = "yaml"
) -> Response:
    return download(page.legate.agents.export(name, format), name, format)


@router.post("/ui/agents/save")
async def save_agent(page: CurrentPage, fields: FormFields) -> Response:
    """Save the form. Its fields `original` and `version` say what it was filled from."""
    agents, name = page.legate.agents, fields["original"]
    version = fields.integer("version") if name else None
    original = _version(name, await agents.history_async(name), version) if version else None
    definition = agent_form.read(fields, original)
    unchanged = _at_version(None if fields["is_new"] else version)
    await agents.define_async(definition, precondition=unchanged)
    return page.redirect(page.agent_url(definition.name))


@router.post("/ui/agents/rollback")
async def roll_back_agent(page: CurrentPage, fields: FormFields) -> Response:
    name, unchanged = fields["name"], _at_version(fields.integer("version"))
    await page.legate.agents.rollback_async(name, fields.integer("to"), precondition=unchanged)
    return page.redirect(page.agent_url(name, "/versions"))


@router.post("/ui/agents/start")
async def start_agent(page: CurrentPage, service: Serving, fields: FormFields) -> Response:
    await page.legate.agents.start_async(fields["name"])
    service.dispatcher.look_again()  # Calls may have been approved while it was stopped.
    return page.redirect(page.agent_url(fields["name"]))


@router.post("/ui/agents/stop")
async def stop_agent(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.agents.stop_async(fields["name"])
    return page.redirect(page.agent_url(fields["name"]))


@router.post("/ui/agents/delete")
async def delete_agent(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.agents.delete_async(fields["name"])
    return page.redirect(page.url("/agents"))


def _form(page: Page, original: AgentRow | None, is_new: bool) -> Response:
    shown = agent_form.shown(definition := original.definition if original else None)
    if is_new and original:
        shown["name"] = f"{original.name}-copy"
    others = [row.name for row in page.legate.agents.list() if row.name != shown["name"]]
    tools = {tool.name: tool.description for tool in page.legate.tools.list()}
    return page.render(
        "agent_form.html",
        groups=agent_form.GROUPS,
        shown=shown,
        changed=agent_form.changed_groups(definition),
        original=original,
        is_new=is_new,
        options={"tools": tools, "can_delegate_to": dict.fromkeys(others, "")},
        others=others,
    )


def _version(name: str, history: list[VersionRow], number: int) -> Definition:
    for row in history:
        if row.version == number:
            return row.definition
    raise NotFoundError(f"agent {name!r} has no version {number}")


def _lines(definition: Definition | None) -> list[str]:
    return write_definition(definition, as_json=False).splitlines() if definition else []


def _head(page: Page, agent: AgentRow) -> dict[str, Any]:
    """The values of a page's heading: the `file` that owns the agent, and the `teams` using it."""
    file = agent.owner if agent.owner and page.legate.project.has_file(agent.owner) else None
    others = (row.definition for row in page.legate.agents.list())
    teams = [d.name for d in others if agent.name in (*d.children.values(), *d.delegates)]
    return {"agent": agent, "file": file, "teams": teams}


def _at_version(version: int | None) -> Precondition:
    """Require the agent to be at this version, or with None, not to exist."""

    def check(agent: AgentDefinition) -> None:
        if version is None and agent.exists:
            raise ConflictError(f"there is already an agent {agent.name!r}")
        if version is not None and agent.current.version != version:
            raise ConflictError(
                f"agent {agent.name!r} has been changed since this page was opened, and is now "
                f"at version {agent.current.version}; open the page again"
            )

    return check
