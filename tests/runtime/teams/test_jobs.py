import asyncio
import json
import os
import signal
import threading
from pathlib import Path

import pytest

from legate import Agent, ToolContext, tool
from legate.testing import call
from tests.kit import assert_sound, data, run_python, sent, spawn
from tests.runtime.teams.kit import results_in, says


def worker(job, app=None, **options):
    """Starts the job when told "start", and otherwise checks the job whose id it is told."""

    def reply(request):
        if results := results_in(request):
            return results[-1]
        text = request.messages[-1].text
        if text == "start":
            return call(job.name)
        job_id, seconds = text.split()
        return call("check_job_status", job_id=job_id, wait_seconds=float(seconds))

    return says("worker", reply, tools=[job], app=app, **options)


def start(agent, **options):
    return json.loads(agent.ask("start", **options).answer)["job_id"]


def check(agent, job_id, seconds=30, **options):
    status = json.loads(agent.ask(f"{job_id} {seconds}", **options).answer)
    assert status.pop("job_id") == job_id
    return status


def export(effect, **options):
    @tool(effect=effect, background=True, **options)
    def export() -> str:
        """Write a line, and with the file `die` in place end the process."""
        with Path("sent.txt").open("a") as file:
            print("line", file=file)
        if Path("die").exists():
            Path("die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return "exported"

    return export


def test_a_job_goes_on_after_its_run_and_its_event_loop(app):
    go = threading.Event()

    @tool(effect="read", background=True)
    async def slow(context: ToolContext) -> str:
        """Wait."""
        await asyncio.to_thread(go.wait)
        context.state["user:done"] = context.state["topic"]
        return "ready"

    agent = worker(slow, app)
    result = asyncio.run(
        agent.ask_async("start", session_id="s", user_id="ada", state={"topic": "tea"})
    )
    pending = json.loads(result.answer)
    job_id = pending["job_id"]
    try:
        assert pending["status"] == "pending"
        assert check(agent, job_id, 0, user_id="ada") == {"job_status": "pending"}
    finally:
        go.set()
    assert check(agent, job_id, user_id="ada") == {"job_status": "completed", "result": "ready"}
    assert (app.sessions.state("s")["user:done"], app.sessions.get(job_id).parent) == ("tea", "s")
    for other, user in [(job_id, "bo"), ("s", "ada"), ("nothing", "ada")]:
        assert check(agent, other, user_id=user) == {"job_status": "unknown"}
    assert_sound(app)
    assert app.sessions.replay(current=True).divergences == []


def test_a_guest_reads_no_job_of_another_session(app):
    agent = worker(tool(name="brew", effect="read", background=True)(lambda: "ready"), app)
    job_id = start(agent, session_id="s", user_id=None)
    assert check(agent, job_id, user_id=None) == {"job_status": "unknown"}
    assert check(agent, job_id, session_id="s", user_id=None)["result"] == "ready"


def test_a_job_fails_times_out_or_is_cancelled_as_a_tool_is(app):
    async def hang() -> None:
        """Never end."""
        await asyncio.Event().wait()

    agent = worker(tool(effect="read", background=True, timeout=0.05)(hang), app)
    assert check(agent, start(agent)) == {
        "job_status": "error",
        "error_message": "hang did not finish within 0.05 s",
    }
    agent = worker(tool(effect="read", background=True)(hang), app)
    job_id = start(agent)
    assert app.sessions.cancel(job_id).status == "cancelled"
    assert check(agent, job_id)["job_status"] == "error"
    job_id = start(agent, session_id="s")
    assert app.sessions.delete("s").erased == ["s", job_id]
    assert_sound(app)


def test_a_job_is_approved_before_it_starts_and_no_fork_repeats_it(app):
    agent = worker(export("write", approval=True), app)
    (request,) = agent.ask("start", session_id="s").pending
    assert len(app.sessions.list()) == 1
    job_id = json.loads(app.pending.approve(request.id).answer)["job_id"]
    assert check(agent, job_id)["result"] == "exported"
    for name in ("s", job_id):
        for at in range(1, app.sessions.get(name).events + 1):
            app.sessions.fork(name, at)
    assert sent() == ["line"]
    assert_sound(app)


@pytest.mark.parametrize("effect", ["idempotent", "write"])
@pytest.mark.slow
def test_a_job_outlives_its_process_by_the_effect_rules(app, effect):
    Path("die").touch()
    code = "from tests.runtime.teams.test_jobs import *\n"
    code += f"start(worker(export({effect!r})), session_id='s')"
    run_python(code, status=-signal.SIGKILL)
    agent = worker(export(effect), app)
    job_id = json.loads(agent.resume("s").answer)["job_id"]
    status = check(agent, job_id)
    if effect == "write":
        assert status["message"].startswith("it waits for a person")
        (request,) = app.pending.list(session_id="s")
        assert (request.kind, sent()) == ("unknown_outcome", ["line"])
        app.pending.resolve(request.id, result="exported")
        status = check(agent, job_id)
    assert status == {"job_status": "completed", "result": "exported"}
    assert len(sent()) == (1 if effect == "write" else 2)
    assert_sound(app)


def test_a_program_ends_only_after_its_jobs(app):
    run_python("""
        import asyncio
        from tests.runtime.teams.test_jobs import *

        @tool(background=True)
        async def late() -> str:
            "Use a pool after the main thread has ended."
            await asyncio.sleep(0.5)
            return await asyncio.to_thread(str, "late")

        start(worker(late))
    """)
    assert [row.status for row in app.sessions.list()] == ["success", "success"]


def hides_export(tool, arguments, context, result):
    return result.replace("exported", "hidden") if tool.name == "export" else None


def test_a_job_s_result_is_screened_by_its_tool_s_name_for_whoever_checks(app):
    job = export("read")
    agent = worker(job, app, after_tool_callback=hides_export)
    job_id = start(agent)
    for asker in (agent, worker(job, app)):
        assert check(asker, job_id) == {"job_status": "completed", "result": "hidden"}
    assert "exported" not in str(agent.requests)
    assert_sound(app)


def test_the_callbacks_of_workflows_screen_a_job_from_the_inside_out(app):
    def adds(mark):
        return lambda tool, args, context, result: result + mark if tool.name == "export" else None

    agent = flow = worker(export("read"), app, after_tool_callback=adds("0"))
    for mark in "12":
        flow = Agent(
            f"f{mark}", type="sequential", sub_agents=[flow], after_tool_callback=adds(mark)
        )
    assert check(agent, start(flow))["result"] == "exported012"
    assert_sound(app)


def screened_flow():
    agent = worker(export("read"))
    return agent, Agent(
        "f", type="sequential", sub_agents=[agent], after_tool_callback=hides_export
    )


@pytest.mark.parametrize("by_command", [False, True])
def test_a_job_goes_on_after_a_crash_only_with_its_callbacks(app, by_command):
    Path("die").touch()
    code = "from tests.runtime.teams.test_jobs import *; start(screened_flow()[1])"
    assert spawn(code).wait() == -signal.SIGKILL
    (job_id,) = [
        e["session"] for row in app.sessions.list() for e in data(app, "tool.started", row.id)
    ]
    agent, flow = screened_flow()
    assert "it is not running" in check(agent, job_id, 0)["message"]
    if by_command:
        assert app.sessions.resume(job_id).answer == "hidden"
    assert check(flow, job_id) == {"job_status": "completed", "result": "hidden"}


def test_a_job_that_wrote_and_then_failed_is_repeated_only_by_a_person(app):
    def reply(request):
        last = json.loads((results_in(request) or ["{}"])[-1])
        if last.get("status") == "pending":
            return call("check_job_status", job_id=last["job_id"], wait_seconds=30)
        return call("export")

    def breaks(tool, arguments, context, result):
        return 1 / (tool.name != "export") and None

    agent = says("a", reply, tools=[export("write")], after_tool_callback=breaks, app=app)
    assert (agent.ask("go").status, sent()) == ("suspended", ["line"])
    assert "the call ran, but" in agent.requests[-1].messages[-1].text


def test_a_write_whose_job_was_not_seen_to_end_is_started_again_only_by_a_person(app):
    agent = worker(export("write"))
    job_id = start(agent, session_id="s")
    (request,) = agent.ask("start", session_id="s").pending
    assert job_id in request.why
    app.pending.deny(request.id)
    assert "completed" in agent.ask(f"{job_id} 20", session_id="s").answer
    assert sent() == ["line"]
    assert check(agent, start(agent, session_id="s"))["job_status"] == "completed"
    assert_sound(app)
