"""Agents, tools and credentials, with no script."""

from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import pytest
import yaml

from legate import Legate
from legate.api import create_app
from legate.api.web.agent_form import FIELDS
from legate.api.web.team_diagram import diagram_of
from legate.domain.agent.definition import Definition
from legate.domain.agent.webhook import Webhook
from legate.domain.limits import Budget, Prices, Safety
from tests.api.serving import TOKEN, served
from tests.api.web.shop import refunds
from tests.api.web.visitors import Visitor

pytestmark = pytest.mark.slow

GRAPH = {
    "entry_node": "a",
    "nodes": {"a": {"instruction": "First."}, "b": "clerk", "c": {}, "d": {}},
    "edges": [
        {"from": "a", "to": "b", "condition": "state.x"},
        {"from": "a", "to": "c", "condition": "state.y"},
        {"from": "a", "to": "d"},
        {"from": "b", "to": "d"},
        {"from": "d", "to": "d", "condition": "state.z"},
        {"from": "d", "to": "a"},
    ],
}
DEFINITIONS = [
    {
        "description": "Two\nlines, \u202e and a bell \a",
        "instruction": "\n  Indented,\r\nand {{ state.x }}\n\n",
        "tools": ["refund", "echo", "calculator"],
        "temperature": 0,
        "max_history_messages": 0,
        "can_delegate_to": ["later", "clerk"],
        "output_type": {"type": "object"},
        "safety": {"allow": [], "deny": ["echo"], "approve_writes": True},
        "budget": {"run_steps": 0, "day_cost": 1e-7},
        "prices": {"input": 0, "output": 2.5},
        "webhook": {"enabled": False, "secret": "ENV:HOOK", "transformer": "{{ body }}"},
        "mcp_servers": {"files": {"command": "npx", "args": ["-y", "x"], "approval": True}},
    },
    {"webhook": {}},
    {"type": "loop", "sub_agents": ["clerk", "clerk"], "loop_condition": "state.ok"},
    {"type": "tool", "tools": ["echo"], "arguments": {"message": "{{ input }}"}},
    {"url": "https://agents.example.com/a2a/x"},
    GRAPH,
]


class Form(HTMLParser):
    """What a browser would send of a page's last form."""

    def __init__(self, page):
        super().__init__()
        self.fields, self._open = {}, None
        self.feed(page[page.rindex("<form") :])

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        if tag == "input" and (attrs["type"] != "checkbox" or "checked" in attrs):
            self.fields.setdefault(attrs["name"], []).append(attrs["value"].replace("\n", ""))
        elif tag in ("select", "textarea"):
            self._open = attrs["name"]
        elif tag == "option" and "selected" in attrs:
            self.fields[self._open] = attrs["value"]

    def handle_data(self, data):
        if self.lasttag == "textarea" and self._open:
            self.fields[self._open], self._open = data[1:].replace("\n", "\r\n"), None


def submit(visitor, path, status=200, **changed):
    fields = Form(visitor.get(path).text).fields | changed
    return visitor.press("agents/save", status, **fields)


def test_the_form_has_every_key():
    nested = {"safety": Safety, "budget": Budget, "prices": Prices, "webhook": Webhook}
    inner = {f"{key}.{name}" for key, kind in nested.items() for name in kind.model_fields}
    assert {field.key for field in FIELDS} == Definition.model_fields.keys() - nested | inner


@pytest.mark.parametrize("keys", DEFINITIONS)
def test_an_edit_and_a_duplicate_keep_what_was_left_alone(admin, legate, keys):
    before = legate.agents.save("team/a", **keys).definition
    submit(admin, "/agents/team%2Fa/edit", max_retries="7")
    after = legate.agents.status("team/a").definition
    assert after == before.model_copy(update={"max_retries": 7})
    submit(admin, "/new-agent?like=team/a", name="team/b")
    assert legate.agents.export("team/b") == legate.agents.export("team/a").replace(
        "team/a", "team/b"
    )


def test_each_kind_of_field_is_read(admin, legate):
    typed = {
        "name": " helper ",
        "instruction": "One\r\ntwo",
        "tools": ["echo", "refund"],
        "sub_agents": " clerk \r\n\r\n",
        "can_delegate_to.more": "x, y",
        "temperature": "0.5",
        "max_iterations": "",
        "budget.run_steps": "3",
        "safety.read_only": "on",
        "webhook.enabled": "on",
        "webhook.allow_unsigned": "on",
        "mcp_servers": '{"mcpServers": {"web": {"url": "https://example.com/mcp"}}}',
        "nodes": "left: over from another type",
    }
    assert "POST /webhooks/agents/helper/trigger" in submit(admin, "/new-agent", **typed)
    assert yaml.safe_load(admin.get("/ui/agents/export?name=helper").text) == {
        "name": "helper",
        "instruction": "One\ntwo",
        "tools": ["echo", "refund"],
        "sub_agents": ["clerk"],
        "can_delegate_to": ["x", "y"],
        "temperature": 0.5,
        "budget": {"run_steps": 3},
        "safety": {"read_only": True},
        "webhook": {"allow_unsigned": True},
        "mcp_servers": [{"name": "web", "type": "http", "url": "https://example.com/mcp"}],
    }
    submit(admin, "/agents/helper/edit", **{"webhook.enabled": "", "safety.read_only": ""})
    edited = legate.agents.status("helper").definition
    assert (edited.webhook.enabled, edited.safety) == (False, None)


def test_a_refusal_names_its_cause(admin, legate):
    for typed, status, cause in [
        ({"name": "clerk"}, 409, "already an agent"),
        ({"temperature": "warm"}, 422, "temperature"),
        ({"mcp_servers": "a: ["}, 422, "mcp_servers, line 1: broken YAML"),
        ({"output_type": "type: 7"}, 422, "output_type"),
        ({"type": "loop"}, 422, "needs at least one"),
        ({"sub_agents": "nobody"}, 404, "unknown agent 'nobody'"),
    ]:
        assert cause in submit(admin, "/new-agent", status, **{"name": "new"} | typed)
    stale = Form(admin.get("/agents/clerk/edit").text).fields
    legate.agents.save("clerk", description="Someone else's")
    assert "is now at version 2" in admin.press("agents/save", 409, **stale)
    assert [row.name for row in legate.agents.list()] == ["clerk"]


def test_versions_are_compared_and_rolled_back_to(admin, legate):
    legate.agents.save("clerk", instruction="Be brief.")
    page = admin.read("/agents/clerk/versions")
    assert "-instruction: You work in a lamp shop. +instruction: Be brief." in page
    assert "restored from 1" in admin.press("agents/rollback", name="clerk", version=2, to=1)
    assert "are the same" in admin.read("/agents/clerk/versions", version=3, against=1)
    assert "stopped" in admin.press("agents/stop", name="clerk")
    assert "is stopped" in admin.press("chat/send", 409, agent="clerk", input="Hi")
    assert "takes runs" in admin.press("agents/start", name="clerk")
    assert "No agents yet" in admin.press("agents/delete", name="clerk")


def test_an_agent_of_a_file_is_edited_there(home):
    Path("legate.toml").touch()
    Path("agents").mkdir()
    Path("agents/filed.yaml").write_text("name: filed")
    with (
        Legate(api_token=TOKEN) as legate,
        served(create_app(legate)) as client,
        Visitor(client.base_url, TOKEN) as admin,
    ):
        assert "defined in agents/filed.yaml" in admin.read("/agents/filed")
        assert "edit it there" in submit(admin, "/agents/filed/edit", 409, description="x")


def test_a_picture_has_each_agent_and_edge_and_no_boxes_overlap(admin, legate):
    legate.agents.save("flow", **GRAPH)
    legate.agents.save("both", type="parallel", sub_agents=["flow", "clerk"])
    legate.agents.save("desk", can_delegate_to=["both"])
    picture = diagram_of(legate.agents.team("desk"))
    (_, both), outers = picture.boxes, [picture]
    assert [box.label for box in both.boxes[0].boxes] == ["start", "a", "b", "c", "d"]
    assert len(both.boxes[0].arrows) == len(GRAPH["edges"]) + 1
    for outer in outers:
        outers += outer.boxes
        assert all(
            b.x + b.width <= outer.width and b.y + b.height <= outer.height for b in outer.boxes
        )
        for a, b in combinations(outer.boxes, 2):
            apart = max(
                a.x - b.x - b.width, b.x - a.x - a.width, a.y - b.y - b.height, b.y - a.y - a.height
            )
            assert apart > 0
    assert "state.z" in admin.read("/agents/desk")


def test_a_tool_is_tried(admin):
    assert "order_id string · required" in admin.read("/tools/refund")
    given = {"name": "refund", "argument.order_id": "007"}
    assert "valid number" in admin.press("tools/try", **given, **{"argument.amount": "x"})
    assert "amount" in admin.press("tools/try", **given)
    assert "success refunded 1.5" in admin.press("tools/try", **given, **{"argument.amount": "1.5"})
    assert refunds() == [1.5]


def test_a_credential_is_made_mapped_tested_and_never_shown(admin, legate):
    key = {"name": "shop", "type": "api_key", "basic.password": "of another type"}
    create = "auth/credentials/create"
    assert "server's own machine" in admin.press(
        create, 422, **key, **{"api_key.api_key": "ENV:HOME"}
    )
    admin.press(create, **key, **{"api_key.api_key": "sk-very-secret"})
    admin.press("auth/credentials/rotate", **key, **{"api_key.api_key": "sk-more-secret"})
    admin.press(create, name="own", type="custom", **{"custom.values": "a=1=2\r\n\r\nb = 3"})
    assert list(legate.auth.credential("own").values) == ["a", "b"]
    assert "works it is ready" in admin.press("auth/credentials/test", name="shop")
    unmapped = admin.press("auth/credentials/test", 409, name="shop", url="https://example.com")
    assert "before testing it there" in unmapped
    admin.press("auth/schemes/create", name="mine", type="api_key", **{"api_key.prefix": "Key "})
    assert legate.auth.scheme("mine").options == {"prefix": "Key "}
    for host in "ab":
        admin.press(
            "auth/mappings/create",
            pattern=f"https://{host}.test/*",
            credential="shop",
            scheme="mine",
        )
    assert "-secret" not in admin.get("/auth").text
    assert "delete those mappings first" in admin.press("auth/credentials/delete", 409, name="shop")
    first = legate.auth.mappings()[0].model_dump_json()
    admin.press("auth/mappings/delete", mapping=first)
    assert "deleted already" in admin.press("auth/mappings/delete", 409, mapping=first)
    assert [mapping.pattern for mapping in legate.auth.mappings()] == ["https://b.test/*"]
