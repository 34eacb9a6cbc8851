"""Generated code reaches a running server only by an admin's word."""

import hashlib
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from legate import Legate
from legate.api import create_app
from tests.api.serving import TOKEN, client_of, ok, served
from tests.api.web.shop import DOUBLE, DOUBLER
from tests.api.web.visitors import Visitor
from tests.servers.openai import OpenAIServer


def test_a_tool_and_its_agent_are_written_read_and_kept(admin, legate, serve):
    model = serve(OpenAIServer([DOUBLE, DOUBLER])).model
    draft = admin.press("generate", kind="tool", description="Double", model=model)
    assert "return 2 * n I have read this code" in draft
    assert "confirm first" in admin.press("generate/tool", 422, text=DOUBLE)
    failing = DOUBLE + "x = 1 / 0\n"
    assert "ZeroDivisionError" in admin.press("generate/tool", 422, text=failing, confirmed="on")
    assert not Path("tools/double.py").exists()

    assert "Double a number." in admin.press("generate/tool", text=DOUBLE, confirmed="on")
    assert legate.tools.execute("double", {"n": 4}).result == 8
    installed = legate.audit.log(action="tool.installed")[0]
    assert hashlib.sha256(Path("tools/double.py").read_bytes()).hexdigest() in installed.detail
    assert installed.actor == "api"

    assert "name: doubler" in admin.press("generate", description="Doubles", model=model)
    assert "takes runs" in admin.press("generate/agent", text=DOUBLER)
    assert "already an agent" in admin.press("generate/agent", 409, text=DOUBLER)
    assert legate.audit.verify().ok


@pytest.mark.parametrize(
    "setting", [{"LEGATE_ENV": "Production"}, {"LEGATE_ALLOW_RUNTIME_TOOL_LOAD": "no"}]
)
@pytest.mark.slow
def test_where_loading_is_off_a_tool_can_only_be_downloaded(serve, setting):
    Path("legate.toml").touch()
    os.environ.update(setting, LEGATE_MODEL=serve(OpenAIServer([DOUBLE])).model)
    with (
        Legate(api_token=TOKEN) as legate,
        served(create_app(legate)) as client,
        Visitor(client.base_url, TOKEN) as admin,
    ):
        assert "loads no code" in admin.press("generate", kind="tool", description="Double")
        assert "is off" in admin.press("generate/tool", 422, text=DOUBLE, confirmed="on")
        fields = {"csrf": admin.csrf, "kind": "tool", "name": "double", "text": DOUBLE}
        assert admin.post("/ui/generate/download", data=fields).text == DOUBLE
    assert not Path("tools").exists()


def test_a_draft_comes_over_rest_and_its_writer_is_not_listed(site, legate, serve):
    wish = {"kind": "tool", "description": "Double", "model": serve(OpenAIServer([DOUBLE])).model}
    with client_of(site) as client:
        made = ok(client.post("/api/v1/drafts", json=wish))
        refusal = client.post("/api/v1/drafts", json=wish | {"model": "local/other"})
    assert (made["name"], made["text"], refusal.status_code) == ("double", DOUBLE, 422)
    assert legate.sessions.get(made["session_id"]).agent == "legate/tool-writer"
    assert "legate/tool-writer" not in [row.name for row in legate.agents.list()]
    assert not Path("tools/double.py").exists()


@pytest.mark.real_servers
def test_a_suggested_example_joins_the_draft_of_a_message(window, legate, serve):
    server = serve(OpenAIServer(["Where is <b>order</b> 7?"]))
    legate.agents.save("finder", instruction="Find orders.", tools=["echo"], model=server.model)
    window.page.goto("/chat?agent=finder")
    window.page.get_by_label("Message").fill("Hello.")
    window.press("Suggest an example")
    expect(window.page.get_by_label("Message")).to_have_value("Hello.\nWhere is <b>order</b> 7?")
    assert "Find orders.\n- echo:" in server.requests[0]["messages"][-1]["content"]


def test_a_tools_source_is_its_whole_file(admin):
    admin.press("generate/tool", text=DOUBLE, confirmed="on")
    assert admin.get("/ui/tools/source", params={"name": "double"}).text == DOUBLE
    assert "def calculator" in admin.get("/ui/tools/source", params={"name": "calculator"}).text
    assert "unknown tool" in admin.read("/ui/tools/source", 404, name="none")
