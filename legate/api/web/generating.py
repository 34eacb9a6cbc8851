"""Having a model write an agent or a tool, which a person reads before it is kept."""

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.names import check_model
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.application.generators.service import Kind
from legate.domain.errors import ConfigurationError

router = page_router()


@router.get("/generate", openapi_extra=needs("admin"))
def show_form(page: CurrentPage, kind: Kind = "agent") -> Response:
    return page.render("generate.html", kind=kind)


@router.post("/ui/generate")
async def write_draft(page: CurrentPage, fields: FormFields) -> Response:
    kind: Kind = "tool" if fields["kind"] == "tool" else "agent"
    check_model(page.legate, fields["model"])
    legate, model = page.legate, fields["model"] or None
    made = await legate.generators.draft_async(kind, fields.text("description"), model)
    may_load = legate.config.allow_runtime_tool_load and legate.project.autoloads
    return await page.render_async("draft.html", kind=kind, made=made, may_load=may_load)


@router.post("/ui/generate/agent")
async def save_agent(page: CurrentPage, fields: FormFields) -> Response:
    definition = await page.legate.generators.check_agent_async(fields.text("text"))
    await page.legate.agents.define_async(definition)
    return page.redirect(page.agent_url(definition.name))


@router.post("/ui/generate/tool")
async def load_tool(page: CurrentPage, fields: FormFields) -> Response:
    if not fields["confirmed"]:
        raise ConfigurationError("confirm first that you have read the code")
    name = await page.legate.generators.install_tool_async(fields.text("text"))
    return page.redirect(page.url(f"/tools/{name}"))


@router.post("/ui/generate/download")
def download_draft(fields: FormFields) -> Response:
    return download(
        fields.text("text"), fields["name"], "py" if fields["kind"] == "tool" else "yaml"
    )
