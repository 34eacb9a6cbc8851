"""Having a model write an agent or a tool, which a person reads before it is kept."""

from typing import Any

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.names import check_model
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.application.agents import define
from legate.application.drafts import definition_in, install_tool
from legate.application.generating import Kind, generate
from legate.domain.errors import ConfigurationError

router = page_router()


@router.get("/generate", openapi_extra=needs("admin"))
def show_form(page: ThePage, kind: Kind = "agent") -> Response:
    return page.render("generate.html", kind=kind)


@router.post("/ui/generate")
@on_own_thread
def write_draft(page: ThePage, fields: Filled) -> Response:
    kind: Any = "tool" if fields["kind"] == "tool" else "agent"
    check_model(page.legate, fields["model"])
    made = generate(page.legate, kind, fields.text("description"), fields["model"] or None)
    may_load = page.core.settings.allow_runtime_tool_load and page.core.project.takes_tools
    return page.render("draft.html", kind=kind, made=made, may_load=may_load)


@router.post("/ui/generate/agent")
def save_agent(page: ThePage, fields: Filled) -> Response:
    definition = definition_in(page.legate, fields.text("text"))
    return page.go(page.agent_url(define(page.legate.agents, definition).name))


@router.post("/ui/generate/tool")
@on_own_thread
def load_tool(page: ThePage, fields: Filled) -> Response:
    if not fields["confirmed"]:
        raise ConfigurationError("confirm first that you have read the code")
    return page.go(page.url(f"/tools/{install_tool(page.legate, fields.text('text'))}"))


@router.post("/ui/generate/download")
def download_draft(fields: Filled) -> Response:
    return download(
        fields.text("text"), fields["name"], "py" if fields["kind"] == "tool" else "yaml"
    )
