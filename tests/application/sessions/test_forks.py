import pytest

from legate import (
    Agent,
    ConfigurationError,
    ConflictError,
    Legate,
    NotFoundError,
    ToolContext,
    tool,
)
from legate.api import create_app
from legate.testing import FunctionModel, ScriptedModel, call
from tests.api.serving import TOKEN, ok, served
from tests.kit import add, assert_sound, data, said, scripted, send, sent
from tests.servers import base
from tests.servers.gemini import GeminiServer, signature_of


def respond(request):
    """Adds, sends the sum to whoever is named in the input, and reports."""
    asked = next(m.text for m in reversed(request.messages) if m.role == "user")
    last = request.messages[-1]
    if last.role == "user":
        return call("add", a=1, b=2)
    return call("send", to=f"{asked}:{last.text}") if last.tool == "add" else f"Done: {last.text}"


@pytest.fixture(params=["react", "plan"])
def agent(app, request):
    model = FunctionModel(respond)
    agent = Agent("a", model=model, tools=[add, send], planning_strategy=request.param, app=app)
    assert agent.ask("ada", session_id="s", user_id="u").answer == "Done: sent to ada:3"
    return agent


def seq_of(app, event_type, index=0, session_id="s"):
    return [e.seq for e in app.sessions.events(session_id) if e.type == event_type][index]


def test_a_fork_at_any_event_repeats_no_write_unasked_and_leaves_its_source_alone(app, agent):
    source = app.sessions.events("s")
    write = seq_of(app, "tool.requested", 1)
    for event in source:
        result = app.sessions.fork("s", event.seq)
        copied = app.sessions.events(result.session_id)[: event.seq]
        assert all(each.inherited for each in copied)
        facts = [
            [(e.type, e.time, e.data) for e in side[1 : event.seq]] for side in (copied, source)
        ]
        assert facts[0] == facts[1]
        if event.seq < seq_of(app, "run.started"):
            assert app.sessions.get(result.session_id).status == "new"
        elif event.seq <= write:
            kind = "unknown_outcome" if event.seq == write else "approval"
            assert [request.kind for request in result.pending] == [kind]
        else:
            assert result.answer == "Done: sent to ada:3"
    assert (sent(), app.sessions.events("s")) == (["ada:3"], source)
    assert len({request.id for request in app.pending.list()}) == write - 2
    assert_sound(app)


def test_a_write_in_a_fork_runs_once_approved_or_allowed(app, agent):
    at = seq_of(app, "run.started")
    assert app.pending.approve(app.sessions.fork("s", at).pending[0].id).success
    assert app.sessions.fork("s", at, allow_writes=True).success
    assert sent() == ["ada:3"] * 3


def test_recorded_tools_answer_identical_calls_only(app, agent):
    at = seq_of(app, "run.started")
    assert app.sessions.fork("s", at, recorded_tools=True).answer == "Done: sent to ada:3"
    assert [finished["given_by"] for finished in data(app, "tool.finished")] == ["source"] * 2
    (request,) = app.sessions.fork("s", at, input="bob", recorded_tools=True).pending
    assert (request.arguments, sent()) == ({"to": "bob:3"}, ["ada:3"])
    assert_sound(app)


@pytest.mark.parametrize("at", ["tool.requested", "tool.finished"])
@pytest.mark.parametrize(("result", "text"), [(40, "40"), (None, "null")])
def test_a_fork_with_another_result(app, agent, at, result, text):
    forked = app.sessions.fork("s", seq_of(app, at), result=result, allow_writes=True, new_id="f")
    assert forked.answer == f"Done: sent to ada:{text}"
    changed = [(p.a.text, p.b.text) for p in app.sessions.diff("s", "f").pairs if not p.same]
    assert changed[0] == ("3", text)
    assert len(changed) == 4
    assert_sound(app)


@pytest.mark.parametrize(
    ("at", "kept"),
    [("session.started", 0), ("run.started", 0), ("tool.finished", 3), ("run.finished", 6)],
)
def test_a_fork_with_another_input_sees_what_had_happened(app, agent, at, kept):
    forked = app.sessions.fork("s", seq_of(app, at), input="bob", allow_writes=True, new_id="f")
    assert forked.answer == "Done: sent to bob:3"
    first_own = next(
        e for e in app.sessions.events("f") if e.type == "model.requested" and not e.inherited
    )
    assert len(app.sessions.request("f", first_own.seq).messages) == kept + 1
    assert (app.sessions.get("f").source, app.sessions.get("f").user_id) == ("s", "u")
    assert_sound(app)


@pytest.mark.parametrize("native_tools", [True, False])
def test_a_fork_with_another_model_in_mid_run(app, agent, native_tools):
    other = ScriptedModel(["I would rather not."], native_tools=native_tools)
    forked = app.sessions.fork("s", seq_of(app, "model.requested", 1), model=other, new_id="f")
    assert forked.answer == "I would rather not."
    assert ("tool", "3") in said(other.requests[0])
    models = [responded["model"] for responded in data(app, "model.responded", "f")]
    assert models == ["testing/function", "testing/scripted"]
    assert [row.model for row in app.sessions.usage("f")] == ["testing/scripted"]
    assert app.sessions.fork("f", seq_of(app, "model.responded", -1, "f"), model=other).success
    assert_sound(app)


def test_a_fork_is_whole_without_its_source(app, agent):
    (request,) = app.sessions.fork("s", seq_of(app, "tool.finished"), new_id="f").pending
    app.sessions.delete("s")
    assert app.pending.approve(request.id).success
    assert agent.ask("bob", session_id="f").status == "suspended"
    assert_sound(app)


@pytest.mark.parametrize(
    ("at", "options", "error", "message"),
    [
        (99, {}, NotFoundError, "no event 99: the session has"),
        (0, {}, NotFoundError, "no event 0"),
        (3, {"result": 1}, ConfigurationError, "needs a fork at a tool.requested"),
        (3, {"result": 1, "input": "x"}, ConfigurationError, "not both"),
        (3, {"model": "gpt"}, ConfigurationError, "gpt"),
        (3, {"model": "gemini-x"}, ConfigurationError, "GOOGLE_API_KEY"),
        (3, {"new_id": "s"}, ConflictError, "already a session 's'"),
    ],
)
def test_a_bad_fork_changes_nothing(app, agent, at, options, error, message):
    before = app.audit.verify().events
    with pytest.raises(error, match=message):
        app.sessions.fork("s", at, **options)
    assert app.audit.verify().events == before


def test_an_unused_approval_lapses_and_keys_differ_in_a_fork(app):
    keys = []

    @tool(effect="idempotent", approval=True)
    def charge(context: ToolContext):
        keys.append(context.idempotency_key)

    agent, _ = scripted(app, [call("charge"), "ok", "ok"], tools=[charge])
    (first,) = agent.ask("go", session_id="s").pending
    app.pending.approve(first.id)
    (again,) = app.sessions.fork("s", seq_of(app, "pending.decided"), allow_writes=True).pending
    (unknown,) = app.sessions.fork("s", seq_of(app, "tool.started")).pending
    assert (again.kind, unknown.kind, len(keys)) == ("approval", "unknown_outcome", 1)
    app.pending.approve(again.id)
    assert len(set(keys)) == 2
    assert_sound(app)


def test_going_back_before_a_turn_undoes_its_state(app):
    @tool
    def put(values: dict, context: ToolContext):
        context.state.update(values)

    replies = [call("put", values={"a": 1}), "ok", call("put", values={"a": 2, "b": 3}), "ok"]
    agent, _ = scripted(app, replies, tools=[put])
    agent.ask("one", session_id="s", state={"tenant": "t1"})
    agent.ask("two", session_id="s")
    at = seq_of(app, "run.finished")
    forked = app.sessions.fork("s", at).session_id
    assert app.sessions.state(forked) == app.sessions.state("s", at=at) == {"tenant": "t1", "a": 1}
    assert app.sessions.state("s") == {"tenant": "t1", "a": 2, "b": 3}
    assert len(app.sessions.messages("s")) == 2 * len(app.sessions.messages(forked))


def test_signatures_survive_a_fork_midway(app, serve):
    parallel = [base.call("add", a=2, b=2), base.call("add", a=3, b=3)]
    server = serve(GeminiServer([base.call("add", a=1, b=1), parallel, "Done.", "Done again."]))
    agent = Agent("a", model=server.model, tools=[add], planning_strategy="react")
    agent.ask("go", session_id="s")
    assert app.sessions.fork("s", seq_of(app, "tool.requested", 1)).answer == "Done again."
    parts = [part for content in server.requests[-1]["contents"] for part in content["parts"]]
    assert [signature_of(part) for part in parts if signature_of(part)] == server.signatures[:2]
    assert server.refusals == []


def test_equal_sessions_are_identical_whatever_their_ids_and_times(app, agent):
    agent.ask("ada", session_id="t")
    agent.ask("ada", session_id="u")
    agent.ask("more", session_id="u")
    assert app.sessions.diff("s", "t").identical
    extra = [pair for pair in app.sessions.diff("s", "u").pairs if not pair.same]
    assert {pair.a for pair in extra} == {None}
    assert extra[0].b.text == "more"


@pytest.mark.parametrize(
    ("name", "safety", "waits"),
    [
        ("secrets", {"deny": ["secrets"]}, []),
        ("send", "read_only", []),
        ("secrets", None, ["approval"]),
        ("ask_user", None, ["question"]),
    ],
)
def test_a_fork_just_after_a_request_is_screened_like_its_source(app, name, safety, waits):
    @tool(effect="read", approval=True)
    def secrets(to: str) -> str:
        return send(to)

    wish = call(name, **{"question" if name == "ask_user" else "to": "ada"})
    agent, _ = scripted(app, [wish, "No.", "No."], tools=[secrets, send, "ask_user"], safety=safety)
    agent.ask("go", session_id="s")
    result = app.sessions.fork("s", seq_of(app, "tool.requested"), allow_writes=True)
    assert ([request.kind for request in result.pending], sent()) == (waits, [])
    assert_sound(app)


def test_a_fork_with_another_model_can_be_forked_where_it_began(app, agent):
    other = ScriptedModel(["Other."])
    app.sessions.fork("s", seq_of(app, "run.started"), model=other, new_id="f")
    at = seq_of(app, "session.forked", session_id="f")
    assert app.sessions.fork("f", at, model=ScriptedModel(["Third."])).answer == "Third."
    assert_sound(app)


def test_a_fork_at_a_queued_message_runs_it_with_its_own_agent_and_state(home):
    def asked(name):
        model = FunctionModel(lambda request: f"{name} heard {request.messages[-1].text}")
        return Agent(name, model=model, planning_strategy="react", app=app)

    with Legate(api_token=TOKEN) as app:
        agents = [asked("first"), asked("second")]
        with served(create_app(app)) as client:
            for n, each in enumerate(agents):
                body = {"input": f"m{n}", "session_id": "s", "state": {"n": n}, "wait": True}
                ok(client.post(f"/api/v1/agents/{each.name}/runs", json=body))
        for n, each in enumerate(agents):
            forked = app.sessions.fork("s", seq_of(app, "run.queued", n))
            assert forked.answer == f"{each.name} heard m{n}"
            assert app.sessions.state(forked.session_id)["n"] == n
            assert app.sessions.get(forked.session_id).queued == 0
        at = seq_of(app, "run.queued", 1)
        assert app.sessions.fork("s", at, model=ScriptedModel(["Other."])).answer == "Other."
        assert app.sessions.fork("s", at, input="new").answer == "second heard new"
        assert_sound(app)
