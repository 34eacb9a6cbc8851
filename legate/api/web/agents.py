"""Agents: their definitions, versions and pictures."""

import difflib
from collections.abc import Callable
from typing import Any, Literal

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.routes.agents import AgentName
from legate.api.service import Serving
from legate.api.threads import on_own_thread
from legate.api.web import agent_form
from legate.api.web.forms import Filled
from legate.api.web.pages import Page, ThePage
from legate.api.web.pictures import picture_of
from legate.api.web.routing import page_router
from legate.application.agents import AgentRow, define, provided, team_definitions
from legate.application.definition_files import write_definition
from legate.domain.agents import AgentDefinition
from legate.domain.definition import Definition
from legate.domain.errors import ConflictError, LegateError, NotFoundError

router = page_router()


@router.get("/agents")
def list_agents(page: ThePage) -> Response:
    return page.render("agents.html", agents=page.legate.agents.list())


@router.get("/new-agent", openapi_extra=needs("admin"))
def show_new_form(page: ThePage, like: str = "") -> Response:
    original = page.legate.agents.status(like) if like else None
    return _form(page, original, is_new=True)


@router.get("/agents/{name}")
def show_agent(page: ThePage, name: AgentName) -> Response:
    agent, picture, fault = page.legate.agents.status(name), None, None
    try:
        picture = picture_of(team_definitions(page.core, agent.definition))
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
def show_edit_form(page: ThePage, name: AgentName) -> Response:
    return _form(page, page.legate.agents.status(name), is_new=False)


@router.get("/agents/{name}/versions")
def show_versions(
    page: ThePage, name: AgentName, version: int | None = None, against: int | None = None
) -> Response:
    """With what one version changed since another: by default the latest, and the one before."""
    agent, history = page.legate.agents.status(name), page.legate.agents.history(name)
    version = agent.version if version is None else version
    against = version - 1 if against is None else against
    old, new = (_lines(_version(page, name, n) if n else None) for n in (against, version))
    diff = list(difflib.unified_diff(old, new, lineterm="", n=4))[2:]
    values = {"history": history, "version": version, "against": against, "diff": diff}
    return page.render("versions.html", **_head(page, agent), **values)


@router.get("/ui/agents/export")
def export_agent(page: ThePage, name: str, format: Literal["yaml", "json"] = "yaml") -> Response:
    return download(page.legate.agents.export(name, format), name, format)


@router.post("/ui/agents/save")
def save_agent(page: ThePage, fields: Filled) -> Response:
    """`original` and `version` are what the form was filled from."""
    version = fields.integer("version") if fields["original"] else None
    original = _version(page, fields["original"], version) if version else None
    definition = agent_form.read(fields, original)
    agents = provided(page.legate.agents, _still(None if fields["is_new"] else version))
    return page.go(page.agent_url(define(agents, definition).name))


@router.post("/ui/agents/rollback")
def roll_back_agent(page: ThePage, fields: Filled) -> Response:
    agents = provided(page.legate.agents, _still(fields.integer("version")))
    agents.rollback(fields["name"], fields.integer("to"))
    return page.go(page.agent_url(fields["name"], "/versions"))


@router.post("/ui/agents/start")
@on_own_thread
def start_agent(page: ThePage, service: Serving, fields: Filled) -> Response:
    page.legate.agents.start(fields["name"])
    service.dispatcher.look_again()  # At the calls that were approved while it was stopped.
    return page.go(page.agent_url(fields["name"]))


@router.post("/ui/agents/stop")
def stop_agent(page: ThePage, fields: Filled) -> Response:
    return page.go(page.agent_url(page.legate.agents.stop(fields["name"]).name))


@router.post("/ui/agents/delete")
def delete_agent(page: ThePage, fields: Filled) -> Response:
    page.legate.agents.delete(fields["name"])
    return page.go(page.url("/agents"))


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


def _version(page: Page, name: str, number: int) -> Definition:
    for row in page.legate.agents.history(name):
        if row.version == number:
            return row.definition
    raise NotFoundError(f"agent {name!r} has no version {number}")


def _lines(definition: Definition | None) -> list[str]:
    return write_definition(definition, as_json=False).splitlines() if definition else []


def _head(page: Page, agent: AgentRow) -> dict[str, Any]:
    """With the `file` in which alone it can be edited, and the `teams` that need it."""
    file = agent.owner if agent.owner and page.core.project.has_file(agent.owner) else None
    others = (row.definition for row in page.legate.agents.list())
    teams = [d.name for d in others if agent.name in (*d.children.values(), *d.delegates)]
    return {"agent": agent, "file": file, "teams": teams}


def _still(version: int | None) -> Callable[[AgentDefinition], None]:
    """That the agent is at this version, or with None that there is no such agent."""

    def check(agent: AgentDefinition) -> None:
        if version is None and agent.exists:
            raise ConflictError(f"there is already an agent {agent.name!r}")
        if version is not None and agent.current.version != version:
            raise ConflictError(
                f"agent {agent.name!r} has been changed since this page was opened, and is now "
                f"at version {agent.current.version}; open the page again"
            )

    return check
