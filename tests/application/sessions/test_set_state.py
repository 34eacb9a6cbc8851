"""Setting a session's state while its runs go on."""

import asyncio
import threading

import pytest

from legate import Agent, Legate, ToolContext, tool
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, run_python
from tests.runtime.teams.kit import results_in


def reader(app, before=lambda: None):
    """Answers with the `colour` that its tool sees, after calling `before`."""

    @tool(effect="read")
    def look(context: ToolContext) -> str:
        """Read the state."""
        before()
        context.state["looks"] = context.state.get("looks", 0) + 1
        return context.state["colour"]

    model = FunctionModel(lambda request: (results_in(request) or [call("look")])[-1])
    return Agent("a", model=model, tools=[look], planning_strategy="react", app=app)


@pytest.mark.parametrize("where", ["same application", "another process"])
def test_it_returns_during_a_run_and_applies_from_the_next(app, where):
    values = {"colour": "green", "user:name": "Ann"}

    def set_state():
        if where == "another process":
            run_python(f"import legate; legate.Legate().sessions.set_state('s', {values})")
        else:
            assert app.sessions.set_state("s", values) == values

    first = reader(app, set_state).ask("?", session_id="s", user_id="ann", state={"colour": "red"})
    assert (first.answer, reader(app).ask("?", session_id="s").answer) == ("red", "green")
    assert app.sessions.state("s") == values | {"looks": 2}
    assert_sound(app)


async def test_each_run_sees_the_state_that_its_record_shows(app):
    agent, stop = reader(app), threading.Event()
    await agent.ask_async("?", session_id="s", state={"colour": "0"})

    def keep_setting():
        with Legate() as other:
            for number in range(1, 10_000):
                other.sessions.set_state("s", {"colour": str(number)})
                if stop.is_set():
                    return

    setting = asyncio.create_task(asyncio.to_thread(keep_setting))
    try:
        for _ in range(30):
            assert (await agent.ask_async("?", session_id="s")).success
            await asyncio.sleep(0.002)
    finally:
        stop.set()
        await setting
    events = app.sessions.events("s")
    starts = [event.seq for event in events if event.type == "run.started"]
    answers = [event.data["answer"] for event in events if event.type == "run.finished"]
    assert answers == [app.sessions.state("s", at=seq)["colour"] for seq in starts]
    assert len(set(answers)) > 1
    assert_sound(app)
