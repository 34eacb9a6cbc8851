"""Plans from the command line, over HTTP and on their pages, with a model on the wire."""

import os
import re
import signal
from types import SimpleNamespace

import pytest

from tests.api.serving import TOKEN, client_of, eventually, ok, problem
from tests.api.web.conftest import chromium  # noqa: F401
from tests.api.web.visitors import Visitor, Window
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, follow, write
from tests.servers.base import Call
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow

MARKUP = "<script>alert(1)</script>\x1b[2J"
SCRIPT = worlds.Git.script | {
    "~Shout": [write("docs/add.md", f"{MARKUP}\n")],
    "~Run": [command("touch ran")],
    "~Hang": [command("touch began; sleep 600")],
}


@pytest.fixture(autouse=True)
def coder(app, serve):
    def reply(body):
        said = [SimpleNamespace(role=m["role"], text=m["content"]) for m in body["messages"]]
        step = follow(SCRIPT, SimpleNamespace(messages=said))
        return step if isinstance(step, str) else Call(step.name, step.arguments)

    app.agents.save(
        "coder", model=serve(OpenAIServer(reply)).model, prices={"input": 1, "output": 2}
    )


def test_a_plan_from_goal_to_rollback_on_the_command_line(cli, refused):
    world = worlds.Git()
    cli("resource", "add", "calc", "--type", "git", "--location", "project", "--set", "timeout=30")
    assert re.search(r"timeout +30", cli("resource", "show", "calc").out)
    cli("invariant", "add", "Be brief")
    terms = [
        "--agent",
        "coder",
        "--resource",
        "calc",
        "--check",
        world.check,
        "--done",
        "It reads well",
    ]
    id = cli("plan", "create", "Fix it", *terms, "--json").json["id"]
    assert "cannot be shown as a diff; `legate plan execute" in refused("plan", "diff", id)
    assert "○ 2. Document it" in cli("plan", "strategize", id).out
    done = cli("plan", "execute", "last")
    assert "→ edit_file(" in done.err
    assert re.search(r"Estimated +6 steps.*\nActual +4 steps", done.out)
    assert world.shown in cli("plan", "diff", id[:6]).out

    cli("plan", "correct", id, 2, "Shout", "--reason", "Louder")
    drawn = [line for line in cli("plan", "tree", id).out.splitlines() if "     " not in line]
    assert [re.sub(r" by .*", "", line) for line in drawn] == [
        "Goal: Fix it",
        "│ ■ Invariant: Be brief (project scope)",
        "│ ✓ 1. Mend add",
        "│ │ ✗ 2. Document it (replaced)",
        "│ ✓ 2. Shout (corrected",
    ]
    assert "use --force" in cli("plan", "apply", id, status=2).err
    assert "unticked items: 1" in refused("plan", "apply", id, "--force")
    asked = cli("plan", "apply", id, stdin=b"y\nn\n", terminal=True, status=1)
    assert (world.shown in asked.err, "\x1b" in asked.err, world.is_mended()) == (
        True,
        False,
        False,
    )
    assert "is applied to calc" in cli("plan", "apply", id, stdin=b"y\ny\n", terminal=True).out
    assert [row["status"] for row in cli("plan", "list", "--json").json] == ["applied"]
    cli("plan", "rollback", id, "--force")
    assert not world.is_mended()
    cli("plan", "delete", id, "--force")
    assert cli("audit", "verify", "--json").json["problems"] == []


def test_actions_types_and_invariants_on_the_command_line(cli, refused, world):
    cli("resource", "add-type", "tested", "--parent", "directory", "--set", 'checks=["true"]')
    assert re.search(r"tested +directory", cli("resource", "types").out)
    cli(
        "action",
        "save",
        "fix",
        "Fix {{what}}",
        "--agent",
        "coder",
        "--resource",
        "it",
        "--warn",
        "false",
    )
    rule = cli("invariant", "add", "Rule", "--action", "fix", "--json").json["id"]
    id = cli(
        "plan", "create", "--action", "fix", "--arg", "what=add", "--budget", "steps=1"
    ).out.strip()
    assert "action fix" in cli("invariant", "list", "--plan", id).out
    assert f"`legate plan budget {id} steps=N`" in cli("plan", "execute", id, status=1).err
    cli("plan", "budget", id, "steps=null")
    assert "✗ warning: false" in cli("plan", "execute", id, "-q").out + cli("plan", "check", id).out
    assert cli("plan", "reject", id, "--json").json["goal"] == "Fix add"
    for words in (
        ("invariant", "remove", rule),
        ("action", "remove", "fix"),
        ("resource", "remove", "it"),
    ):
        cli(*words, "--force")
        assert cli(words[0], "list", "--json").json == []
    cli("resource", "remove-type", "tested", "--force")
    assert "unknown plan 'zz'" in refused("plan", "show", "zz")


def test_a_decision_on_the_command_line_continues_the_plan(cli, app, world, unconfined):
    plan = app.plans.strategize(app.plans.create("g", agent="coder", resources=["it"]).id)
    app.plans.correct(plan.id, 1, "Run")
    (request,) = cli("plan", "execute", plan.id, "--json", status=3).json["pending"]
    assert cli("pending", "approve", request["id"]).out == "Did Document it.\n"
    assert "b/ran" in cli("plan", "diff", plan.id).out


def test_ctrl_c_stops_a_command_and_the_plan_can_go_on(app, world, start, home, confined):
    plan = app.plans.strategize(app.plans.create("g", agent="coder", resources=["it"]).id)
    app.plans.correct(plan.id, 1, "Hang")
    process = start("plan", "execute", plan.id)
    eventually(lambda: list(home.rglob("began")))
    os.kill(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert "began" not in app.plans.diff(app.plans.correct(plan.id, 1, "Mend add").id)


def test_a_plan_over_http(app, site):
    world = worlds.Directory()
    operator = {"Authorization": f"Bearer {app.tokens.create('op', 'operator').token}"}
    with client_of(f"{site}/api/v1") as api:
        resource = {"name": "it", "type": "directory", "location": str(world.root)}
        assert api.post("resources", json=resource).status_code == 201
        terms = {"goal": "Fix", "agent": "coder", "resources": ["it"]}
        for risky in (
            {"checks": ["x"]},
            {"done": [{"text": "t", "check": "x"}]},
            {"invariants": ["i"]},
        ):
            assert api.post("plans", json=terms | risky, headers=operator).status_code == 403
        checks = [{"command": world.check, "severity": "error"}]
        ok(api.put("actions/fix", json=terms | {"checks": checks, "budget": {"steps": 50}}))
        url = f"plans/{api.post('plans', json={'action': 'fix'}, headers=operator).json()['id']}"
        assert ok(api.post(f"{url}/execute", headers=operator))["status"] == "review"
        seen = ok(api.get(f"{url}/diff"))
        assert world.shown in seen["diff"]
        ok(api.post(f"{url}/correct", json={"decision": 2, "text": "Shout"}))
        assert len(ok(api.get(f"{url}/tree"))["items"]) == 4
        assert "has changed" in problem(
            api.post(f"{url}/apply", json={"digest": seen["digest"]}), 409
        )
        ok(api.post(f"{url}/apply", json={"digest": ok(api.get(url))["digest"]}, headers=operator))
        assert world.is_mended()
        ok(api.post(f"{url}/rollback"))
        assert [row["status"] for row in ok(api.get("plans"))["items"]] == ["rolled_back"]
        assert api.delete(url).status_code == 204


def test_the_pages_lead_a_plan_through_an_approval_to_its_rejection(app, world, site, unconfined):
    with Visitor(site, TOKEN) as admin:
        assert "New plan" in admin.read("plans")
        admin.press("plans/create", goal=MARKUP, agent="coder", resources="it", check="false")
        id = app.plans.get("last").id

        def take(step, **fields):
            admin.press("plans/step", id=id, step=step, **fields)
            eventually(lambda: not app.plans.get(id).progress)
            return admin.read(f"plans/{id}")

        assert "2. Document it" in take("strategize")
        take("correct", decision="1", text="Run")
        assert "touch ran" in take("execute")
        admin.press("inbox/decide", id=app.pending.list()[0].id, decision="approve")
        page = admin.get(f"plans/{id}").text
        assert ("b/ran" in page, "not run" in page, "<script>alert" in page) == (True, True, False)
        assert "look at it again" in admin.press("plans/step", 409, id=id, step="apply")
        assert "rejected" in admin.press("plans/step", id=id, step="reject")


@pytest.mark.real_servers
@on(worlds.Git)
def test_a_review_in_the_browser(app, world, site, chromium):  # noqa: F811
    from playwright.sync_api import expect

    terms = {
        "agent": "coder",
        "resources": ["it"],
        "checks": [world.check],
        "done": ["It reads well"],
    }
    plan = app.plans.create(MARKUP, **terms)
    with Window(chromium, site) as window:
        page = window.page
        page.goto(f"/?token={TOKEN}")
        page.goto(f"/plans/{plan.id}")
        window.press("Execute")
        expect(page.locator("#diff .added").first).to_have_text("+    return a + b")
        page.get_by_text("Correct 2").click()
        page.locator("#tree textarea").last.fill("Shout")
        page.get_by_role("button", name="Redo from here").click()
        expect(page.locator("#tree .replaced")).to_contain_text("Document it")
        window.press("Apply")
        expect(page.locator("#review .fault")).to_contain_text("unticked")
        page.get_by_label("It reads well").check()
        window.press("Apply")
        expect(page.locator(".heading .badge")).to_have_text("applied")
        assert world.is_mended()
