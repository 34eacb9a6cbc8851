"""Makes a store that holds every type of event, through the product's own interfaces.

`python -m tests.release.make_specimen format-N` fills that folder, which must have a `project`.
"""

import asyncio
import gzip
import json
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir, closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

from legate import Agent, Attachment, ConflictError, Legate, ModelError, ToolContext, tool
from legate.api import create_app
from legate.testing import FunctionModel, ScriptedModel, call
from tests.api.serving import TOKEN, eventually, ok, served
from tests.api.web.shop import DOUBLE
from tests.files import CHART, PDF, PHOTO
from tests.kit import add, types
from tests.plans.kit import executed, follow, write
from tests.release.specimen import API_KEY, FOLDER, MASTER_KEY, enter_project, events_of, provider


def says(app, name, *replies, **options):
    return Agent(name, model=ScriptedModel(replies), app=app, **options)


def strategies(app):
    step = {"tool": "add", "arguments": {"a": 1, "b": 2}}
    plan = json.dumps({"steps": [step]})
    options = {"tools": [add], "planning_strategy": "plan"}
    busy = ModelError("busy", status=503, retryable=True, retry_after=0)
    says(app, "planner", busy, '{"steps": [{"tool": "none"}]}', plan, "3", **options).ask(
        "1 + 2", session_id="planned"
    )
    number = {"type": "object", "properties": {"n": {"type": "integer"}}}
    says(app, "typed", '{"n": 3}', output_type=number).ask("Größe? 大きさ", session_id="typed")
    plain = ScriptedModel([json.dumps(step), '{"answer": "3"}'], native_tools=False)
    agent = Agent("plain", model=plain, tools=[add], planning_strategy="react", app=app)
    agent.ask("1 + 2", session_id="plain")
    options = {"tools": [add], "planning_strategy": "react", "budget": {"run_steps": 1}}
    says(app, "frugal", call("add", a=1, b=2), **options).ask("1 + 2", session_id="stopped")
    chatty = Agent("chatty", model=FunctionModel(lambda _: "Lamps."), context_window=1000, app=app)
    says(app, "capped", call("add", a=1, b=2), "3?", tools=[add], max_iterations=1).ask(
        "1 + 2", session_id="incomplete"
    )
    for _ in range(5):
        chatty.ask("Tell me about lamps. " * 30, session_id="compacted")


def attachments(app):
    draw = tool(name="draw", effect="read")(lambda: ["Sales", CHART])
    replies = call("draw"), "Drawn.", ModelError("the file is corrupt", status=400), "Fine."
    agent = says(app, "painter", *replies, tools=[draw], planning_strategy="react")
    for files in ([PHOTO, Attachment(b"a,b", name="sales.csv")], [PDF], []):
        agent.ask("Look", attachments=files, session_id="attached")


def teams(app):
    twins = [says(app, name, name, output_key="side") for name in ("left", "right")]
    options = {"answer": "{{ side }}", "after_agent_callback": lambda context, answer: None}
    Agent("pair", type="parallel", sub_agents=twins, app=app, **options).ask(
        "Go", session_id="pair"
    )
    task = call("delegate_task", target_agent_name="helper", task="Help")
    options = {"can_delegate_to": [says(app, "helper", "Helped.")], "planning_strategy": "react"}
    boss = says(app, "boss", task, "Done.", tools=["delegate_task"], **options)
    boss.ask("Go", session_id="delegated")
    asyncio.run(clash(app))


async def clash(app):
    both_have_read = asyncio.Barrier(2)

    @tool(effect="read")
    async def visit(context: ToolContext) -> None:
        """Count a visit."""
        seen = context.state.get("app:visits", 0)
        await both_have_read.wait()
        context.state.update({"app:visits": seen + 1, "user:seen": True})

    model = FunctionModel(lambda request: "Seen." if request.messages[1:] else call("visit"))
    agent = Agent("counter", model=model, tools=[visit], planning_strategy="react", app=app)
    await asyncio.gather(*(agent.ask_async("Go", session_id=u, user_id=u) for u in ("ann", "bob")))


def people(app):
    with app.agents.get("clerk") as clerk:
        app.pending.approve(clerk.ask("refund 1", session_id="approved").pending[0].id)
        clerk.ask("refund 2", session_id="cancelled")
        clerk.ask("refund 3", session_id="suspended", state={"tier": "gold"})
        for name in ("followed", "dropped", "deferred"):
            clerk.ask("refund 7", session_id=name, user_id=None)
            clerk.ask("Thanks.", session_id=name, user_id="di")
        app.pending.approve(app.pending.list(session_id="followed")[0].id)
        app.sessions.cancel("dropped")
        clerk.ask("Forget me.", session_id="erased", user_id="cy", state={"user:name": "Cy"})
    app.sessions.cancel("cancelled")
    app.sessions.set_state("approved", {"checked": True})
    app.sessions.fork("approved", app.sessions.events("approved")[-1].seq, new_id="forked")
    Path("typed.json").write_text(app.sessions.export("typed"), "utf-8")
    app.sessions.import_file(Path("typed.json"), new_id="imported")
    app.tokens.create(role="user", user_id="cy", agents=["clerk"], expires=timedelta(hours=1))
    app.sessions.delete(user_id="cy")
    legate("agent", "execute", "clerk", "dispatch 4", "--session-id", "interrupted", status=9)


def stalling(app):
    ring = tool(name="ring", approval=True)(lambda: "rung")
    (request,) = says(app, "bell", call("ring"), tools=[ring]).ask("Go", session_id="bell").pending
    legate("pending", "approve", request.id, status=3)
    app.sessions.cancel("bell")
    wire = tool(name="wire", approvers=2)(lambda amount: amount)
    bank = says(app, "bank", call("wire", amount=80), "Sent.", tools=[wire])
    (request,) = bank.ask("Go", session_id="bank").pending
    for actor in ("ann", "bob"):
        app.pending.approve(request.id, arguments={"amount": 50}, actor=actor)


def administration(app):
    app.auth.create_credential("crm", "api_key", api_key="a value that is then replaced")
    app.auth.rotate_credential("crm", api_key=API_KEY)
    app.auth.create_credential("old", "api_key", api_key="a value that is then deleted")
    app.auth.create_scheme("header", "api_key")
    app.auth.create_mapping("https://crm.example.com/*", "old", "header")
    app.auth.delete_credential("old", with_mappings=True)
    app.auth.delete_scheme("header")
    app.tokens.create("former", "auditor")
    app.tokens.revoke("former")
    app.agents.save("spare", model="openai/gpt-test")
    for command in (app.agents.stop, app.agents.start, app.agents.delete):
        command("spare")
    app.generators.install_tool(DOUBLE)
    app.skills.refresh()


def plans(app):
    (notes := Path("notes")).mkdir()
    (notes / "lamps.md").write_text("Lamps are on sale.\n")
    app.resources.add_type("notebook", ["directory"])
    app.resources.add("it", "notebook", "notes")
    app.knowledge.index(embeddings=False)
    says(app, "reader", "Yes.", knowledge=["it"]).ask("Are lamps on sale?", session_id="informed")
    app.actions.save("note", "Add a note", agent="clerk", resources=["it"])
    app.actions.remove("note")
    script = {"Write": [write("new.md", "New.\n")], "~Rewrite": [write("new.md", "")]}
    agent = Agent("worker", model=FunctionModel(partial(follow, script)), app=app)
    plan = executed(app, None, agent=agent)
    app.plans.set_budget(plan.id, {"tokens": 100_000})
    app.plans.correct(plan.id, 1, "Rewrite")
    rule = app.invariants.add("Never", check="false")
    refused(app.plans.apply, plan)
    app.invariants.remove(rule.id)
    (notes / "new.md").write_text("In the way.")
    refused(app.plans.apply, plan)
    (notes / "new.md").unlink()
    app.plans.apply(plan.id)
    (notes / "new.md").write_text("A later edit.")
    refused(app.plans.rollback, plan)
    (notes / "new.md").write_text("")
    app.plans.rollback(plan.id)
    app.plans.reject(executed(app, None, agent=agent).id)
    terms = {"agent": agent.name, "resources": ["it"]}
    slow = app.plans.create("Wait", invariants=[{"text": "Slow", "check": "sleep 60"}], **terms)
    (running := threading.Thread(target=refused, args=(app.plans.execute, slow))).start()
    eventually(lambda: app.plans.get(slow.id).progress)
    app.plans.stop(slow.id)
    running.join()
    app.plans.reject(slow.id, reason="It is too slow.")
    erased = app.plans.create("Nothing", invariants=["Be brief"], **terms)
    app.plans.delete(app.plans.reject(erased.id).id)
    app.resources.remove("it")
    app.resources.remove_type("notebook")


def refused(command, plan):
    with suppress(ConflictError):
        command(plan.id)


def serving(app):
    statuses, go_on = iter([500]), threading.Event()

    async def wait(request):
        await asyncio.to_thread(go_on.wait, 60)
        return "At last."

    async def receiver(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": next(statuses, 200)})
            await send({"type": "http.response.body"})

    with served(receiver) as other, served(create_app(app)) as client:
        app.subscriptions.add("ends", str(other.base_url), ["run.finished"], "crm")
        chat = {"model": "clerk", "messages": [{"role": "user", "content": "Hello."}]}
        ok(client.post("/v1/chat/completions", json=chat))
        ok(client.post("/v1/chat/completions", json=chat | {"user": "cy", "session_id": "erased"}))
        assert eventually(lambda: app.subscriptions.list()[0].delivered)
        app.subscriptions.remove("ends")
        with Agent("slow", model=FunctionModel(wait), app=app):
            app.agents.save("brief", model="openai/gpt-test")
            for name in ("slow", "brief"):
                message, key = {"input": "Go", "session_id": "queued"}, {"Idempotency-Key": name}
                ok(client.post(f"/api/v1/agents/{name}/runs", json=message, headers=key), 202)
            app.agents.delete("brief")
            go_on.set()
            assert eventually(lambda: "run.refused" in types(app, "queued"))


def overdue(app, name):
    """Add a schedule as if that had been done two years ago."""
    with patch("legate.application.timers.schedules.datetime") as clock:
        clock.now.return_value = datetime.now(UTC) - timedelta(days=730)
        app.schedules.add(name, agent="clerk", cron="0 0 1 7 *", input="Hello.")


def timers(app):
    options = {"tools": ["sleep"], "planning_strategy": "react"}
    with says(app, "napper", call("sleep", seconds=0.01), "Awake.", **options) as napper:
        napper.ask("Nap", session_id="woken")
        overdue(app, "yearly")
        assert eventually(lambda: len(app.timers.due()) == 2)
        assert [each.status for each in app.timers.wake()] == ["success"] * 2
    for name in ("missed", "yearly"):
        app.schedules.remove(name)


def restoring():
    """A backup with a waiting run, which is held once the backup has taken the store's place."""
    backed_up = threading.Event()
    report = tool(name="report", background=True)(lambda: backed_up.wait(60))
    with Legate() as app, app.agents.get("clerk") as clerk:
        options = {"tools": [report], "planning_strategy": "react"}
        says(app, "starter", call("report"), "Started.", **options).ask("Go", session_id="started")
        clerk.ask("refund 5", session_id="held")
        clerk.ask("refund 6", session_id="released")
        overdue(app, "missed")
        app.db.backup("earlier.db")
        backed_up.set()
        clerk.ask("This is lost.")
    with Legate() as app:
        app.db.restore("earlier.db")
        app.pending.approve(app.pending.list(session_id="released")[-1].id)


def legate(*arguments, status=0):
    done = subprocess.run([sys.executable, "-m", "legate", *arguments], capture_output=True)
    assert done.returncode == status, done.stderr


def make(specimen):
    enter_project(specimen)
    first_key = {"LEGATE_MASTER_KEY": MASTER_KEY.upper(), "LEGATE_NEW_MASTER_KEY": MASTER_KEY}
    os.environ.update(
        first_key, LEGATE_HOME="home", LOGNAME="ada", LEGATE_ALLOW_PRIVATE_TOOL_URLS="1"
    )
    os.environ["LEGATE_CATCH_UP"] = "false"
    restoring()
    with Legate(api_token=TOKEN) as app:
        for chapter in (
            strategies,
            attachments,
            teams,
            administration,
            plans,
            timers,
            serving,
            people,
            stalling,
        ):
            chapter(app)
    legate("db", "rotate-key", "--force")
    os.environ["LEGATE_MASTER_KEY"] = MASTER_KEY
    with Legate() as app:
        (specimen / "exports").mkdir()
        for number, row in enumerate(app.sessions.list(), 1):
            name = row.id if row.id.isalpha() else f"other-{number}"
            (specimen / f"exports/{name}.json").write_text(app.sessions.export(row.id), "utf-8")
        legate("audit", "checkpoint", "--output", specimen / "checkpoint.json")
        (specimen / "events.json.gz").write_bytes(
            gzip.compress(json.dumps(events_of(app)).encode())
        )
    # Not a backup, whose runs would all be held when it is opened.
    with closing(sqlite3.connect("home/legate.db")) as store:
        store.execute("VACUUM INTO 'compact.db'")
    (specimen / "legate.db.gz").write_bytes(gzip.compress(Path("compact.db").read_bytes()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder), provider() as server:
        os.environ.update(server.env)
        # From inside the project, so that its agents' owner is no path of this machine.
        runpy.run_path(shutil.copy(__file__, f"{folder}/maker.py"))["make"](FOLDER / sys.argv[1])
