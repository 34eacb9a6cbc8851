import asyncio

import pytest

from legate import (
    Agent,
    InvalidPrefixError,
    Legate,
    Plan,
    SerializationError,
    Step,
    ToolContext,
    tool,
)
from tests.kit import assert_sound, data, spawn
from tests.runtime.teams.kit import calling, says


@tool(effect="read")
def visit(context: ToolContext) -> list[int]:
    """Count a visit in every scope."""
    keys = ("visits", "user:visits", "app:visits")
    for key in keys:
        context.state.add(key)
    return [context.state[key] for key in keys]


def visitor(app=None):
    return says("visitor", calling("visit"), tools=[visit], app=app)


def test_each_scope_is_shared_as_far_as_its_name_says(app):
    agent = visitor(app)
    turns = [("s1", "ada"), ("s1", "ada"), ("s2", "ada"), ("s3", "bo")]
    answers = [agent.ask("go", session_id=s, user_id=user).answer for s, user in turns]
    assert answers == ["[1, 1, 1]", "[2, 2, 2]", "[1, 3, 3]", "[1, 1, 4]"]
    assert app.sessions.state("s1") == {"visits": 2, "user:visits": 3, "app:visits": 4}
    with Legate(app_name="other") as other:
        assert visitor(other).ask("go", user_id="ada").answer == "[1, 1, 1]"
    assert_sound(app)


@pytest.mark.slow
def test_sessions_in_several_processes_lose_no_update(app):
    code = """
        import asyncio
        from tests.runtime.teams.test_state import visitor
        async def main():
            agent = visitor()
            await asyncio.gather(*(agent.ask_async("go", user_id="ada") for _ in range(25)))
        asyncio.run(main())
    """
    for process in [spawn(code) for _ in range(3)]:
        errors = process.communicate(timeout=120)[1]
        assert process.returncode == 0, errors
    assert app.sessions.state("last") == {"visits": 1, "user:visits": 75, "app:visits": 75}
    assert_sound(app)


async def test_overwriting_what_another_session_changed_meanwhile_is_a_clash(app):
    both_have_read = asyncio.Barrier(2)

    @tool(effect="read")
    async def bump(context: ToolContext) -> None:
        """Read, and then set."""
        seen = context.state.get("app:n", 0)
        await both_have_read.wait()
        context.state["app:n"] = seen + 1

    agent = says("a", calling("bump"), tools=[bump], app=app)
    await asyncio.gather(*(agent.ask_async("go", session_id=name) for name in "xy"))
    assert [c["keys"] for name in "xy" for c in data(app, "scope.clashed", name)] == [["app:n"]]
    assert "overwrites an unseen change of app:n" in [row.detail for row in app.audit.log()]
    assert_sound(app)


def test_a_failed_tool_changes_no_scope(app):
    @tool(effect="read")
    def broken(context: ToolContext) -> None:
        """Change, and then fail."""
        context.state["app:x"] = 1
        raise RuntimeError

    says("a", calling("broken"), tools=[broken], app=app).ask("go")
    assert app.sessions.state("last") == {}


def test_shared_keys_can_be_given_set_stored_and_shown(app):
    instruction = "{{ user.name }} of {{ app.shop }}, {{ temp.mood }}{% if note %}!{% endif %}"
    agent = says("a", "Hello", instruction=instruction, output_key="user:greeting", app=app)
    state = {"user:name": "Ada", "app:shop": "Lamps", "temp:mood": "calm"}
    agent.ask("go", session_id="s", user_id="ada", state=state)
    app.sessions.set_state("s", {"user:name": "{{ 7 * 7 }}"})
    agent.ask("go", user_id="ada", state={"temp:mood": "glad", "note": 1})
    assert [r.system for r in agent.requests] == [
        "Ada of Lamps, calm",
        "{{ 7 * 7 }} of Lamps, glad!",
    ]
    assert app.sessions.state("s")["user:greeting"] == "Hello"
    assert_sound(app)


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        ("{{ nmae }}", "instruction: 'nmae' is undefined"),
        ("{{ user.name }}", "instruction: 'user' has no attribute 'name';"),
        ("{{ ''.__class__.__mro__ }}", "'__class__' may not be used"),
        ("{{ state._fetch }}", "'_fetch' may not be used"),
        ("{{ state.add('app:x') }}", "has no attribute 'add'"),
        ("{{ items.append(1) }}", "may not be used"),
        ("{{ 'x' * 10000000000 }}", "only numbers may be multiplied"),
        ("{% include '/etc/passwd' %}", "no loader"),
    ],
)
def test_a_template_that_fails_fails_the_run_before_the_model(app, instruction, message):
    agent = says("a", instruction=instruction, app=app)
    assert message in agent.ask("go", state={"items": []}).error_message
    assert (agent.requests, app.sessions.state("last")) == ([], {"items": []})
    assert_sound(app)


def test_a_fork_keeps_its_shared_writes_to_itself(app):
    agent = visitor(app)
    agent.ask("go", session_id="s", user_id="ada")
    fork = app.sessions.fork("s", app.sessions.get("s").events, input="again")
    assert fork.answer == "[2, 2, 2]"
    assert agent.ask("go", session_id=fork.session_id).answer == "[3, 3, 3]"
    assert app.sessions.state("s") == {"visits": 1, "user:visits": 1, "app:visits": 1}
    assert_sound(app)


@pytest.mark.sqlite
def test_erasing_a_user_erases_their_scope_and_no_one_else_s(app, home):
    agent = visitor(app)
    agent.ask("go", session_id="s", user_id="ada", state={"user:zebra": "zebra"})
    agent.ask("go", session_id="other", user_id="ada2")
    app.sessions.delete("s")
    assert app.sessions.delete(user_id="ada").model_dump() == {
        "erased": [],
        "copies": [],
        "user_state": True,
    }
    assert not any(
        b"zebra" in (home / name).read_bytes() for name in ("legate.db", "legate.db-wal")
    )
    assert agent.ask("go", user_id="ada").answer == "[1, 1, 3]"
    assert app.sessions.state("other")["user:visits"] == 1
    assert_sound(app)


@pytest.mark.parametrize(
    ("options", "state", "error", "message"),
    [
        ({}, {"user:x": 1}, InvalidPrefixError, "'user:x' needs a session that has a user_id"),
        ({"output_key": "user:x"}, {}, InvalidPrefixError, "agent 'a': output_key 'user:x' needs"),
        ({}, {"app:": 1}, InvalidPrefixError, "'app:' has a bad prefix"),
        ({}, {"app:x": object()}, SerializationError, "the state 'app:x' holds a value of type"),
    ],
)
def test_bad_state_is_refused_before_the_run(app, options, state, error, message):
    flow = Agent("f", type="sequential", sub_agents=[says("a", **options)], app=app)
    with pytest.raises(error, match=message):
        flow.ask("go", state=state)
    assert app.sessions.list() == []


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ code == user.code }}", False),
        ("{{ code != user.code }}", True),
        ("{{ true if order.items or order['copy'] or user.keys else false }}", False),
        ("{{ order.keys() | list }}", ["id"]),
        ("{{ order.get('items', 2) }}", 2),
        ("{{+ order.id -}}", 1),
        ("{{ order.id }} }}", "1 }}"),
        ("{{ order.id }}{{ order }}", '1{"id": 1}'),
    ],
)
def test_what_a_template_comes_to(app, template, value):
    flow = Agent("f", type="sequential", sub_agents=[says("a")], answer=template, app=app)
    assert flow.ask("go", state={"order": {"id": 1}}).answer == value


def test_an_instruction_follows_the_run_s_changes_under_a_planner_too(app):
    seen = []

    class Twice:
        def plan(self, context):
            seen.append(context.instruction)
            return Plan(steps=[Step(tool="visit")], more=len(seen) == 1)

    agent = says(
        "a", instruction="{{ app.visits | default(0) }}", tools=[visit], planner=Twice(), app=app
    )
    agent.ask("go", user_id="ada")
    assert [*seen, agent.requests[0].system[0]] == ["0", "1", "2"]
    assert_sound(app)


def test_clearing_state_spares_the_shared_scopes(app):
    @tool(effect="read")
    def reset(context: ToolContext) -> int:
        """Start afresh."""
        keys = len(context.state)
        context.state.clear()
        return keys

    agent = says("a", calling("reset"), tools=[reset], app=app)
    assert agent.ask("go", state={"own": 1, "app:kept": 2}).answer == "2"
    assert app.sessions.state("last") == {"app:kept": 2}
