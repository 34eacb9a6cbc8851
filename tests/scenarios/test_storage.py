"""Ways in which agent frameworks lose, mangle or hoard their users' data."""

import random
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from legate import Agent, Legate, tool
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, data, run_python, said, scripted, send, sent, spawn, sql

WORKER = """
    from tests.kit import scripted
    from legate.testing import call
    agent, _ = scripted(None, [call("add", a=1, b=2), "3"] * 25)
    for number in range(25):
        acknowledged = []
        result = agent.ask("go", session_id=f"{sys.argv[1]}-{number}", on_event=acknowledged.append)
        assert result.success, result
        print(result.session_id, len(acknowledged))
"""
LISTER = """
    import legate
    app = legate.Legate()
    while len(app.sessions.list(status="success")) < 100:
        assert app.sessions.list(status="interrupted") == []
"""


@pytest.mark.slow
def test_processes_that_share_a_new_store_lose_nothing_and_see_no_lock_error(home):
    processes = [spawn(LISTER), *(spawn(WORKER, name) for name in "abcd")]
    try:
        outputs = [process.communicate(timeout=240) for process in reversed(processes)]
    finally:
        for process in processes:
            process.kill()
    assert [errors for _, errors in outputs] == [""] * 5
    acknowledged = dict(line.split() for output, _ in outputs for line in output.splitlines())
    assert len(acknowledged) == 100
    with Legate() as app:
        for session_id, count in acknowledged.items():
            seqs = [event.seq for event in app.sessions.events(session_id)]
            assert seqs == list(range(1, int(count) + 1))
        assert len(app.agents.history("a")) == 1
        assert_sound(app)
    assert sql(home, "SELECT count(*) FROM messages") == [(400,)]


AWKWARD = [
    (b"\xff\xfe", '{"base64": "//4="}'),
    ("a\0b", "a\0b"),
    ("\ud800", "\\ud800"),
    (float("nan"), "NaN"),
    (Decimal("0.10"), "0.10"),
    (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z"),
    ({2, 1}, "[1, 2]"),
    (2**70, "1180591620717411303424"),
    (
        object(),
        "Error: odd ran, but its result holds a value of type object, which has no JSON form; "
        "make a dict or text of it; it has had its effect, so do not repeat it",
    ),
]


def test_awkward_results_are_kept_or_become_errors_and_survive_a_restart(app):
    @tool
    def odd(number: int):
        send(str(number))
        return AWKWARD[number][0]

    replies = [*(call("odd", number=n) for n in range(len(AWKWARD))), "done"]
    agent, model = scripted(app, replies, tools=[odd], max_iterations=20)
    assert agent.ask("go", session_id="s").success
    seen = [text for role, text in said(model.requests[-1]) if role == "tool"]
    assert seen == [text for _, text in AWKWARD]
    assert len(sent()) == len(data(app, "tool.finished")) == len(AWKWARD)
    assert (
        run_python("""
        from tests.kit import scripted
        agent, model = scripted(None, ["fine"])
        assert agent.ask("more", session_id="s").success
        print(ascii([m.text for m in model.requests[0].messages if m.role == "tool"]))
    """)
        == ascii(seen) + "\n"
    )
    assert [row.text for row in app.sessions.messages("s") if row.role == "tool"] == seen
    assert_sound(app)


def noise(seed, size):
    """Text that does not compress away."""
    return random.Random(seed).randbytes(size // 2).hex()


def log_size_after(home, calls):
    requests = []

    def respond(request):
        requests.append(request)
        if request.messages[-1].text == "go" or request.messages[-1].role == "tool":
            done = sum(message.role == "tool" for message in request.messages)
            return call("fetch", page=done) if done < calls else "done"
        return "noted"

    fetch = tool(name="fetch", effect="read")(lambda page: noise(page, 5000))
    with Legate(home=home) as app:
        options = {"planning_strategy": "react", "max_iterations": 300, "app": app}
        agent = Agent("a", model=FunctionModel(respond), tools=[fetch], **options)
        for part in range(8):
            agent.ask(noise(-part, 100_000), session_id="s")
        assert agent.ask("go", session_id="s").answer == "done"
        seqs = [e.seq for e in app.sessions.events("s") if e.type == "model.requested"]
        assert len(seqs) == len(requests) == calls + 9
        for index in [*range(0, len(seqs), 20), -1]:
            assert app.sessions.request("s", seqs[index]) == requests[index]
        assert app.sessions.replay().identical == 1
    return (home / "legate.db").stat().st_size


@pytest.mark.slow
def test_storage_grows_with_new_content_only(tmp_path):
    hundred, two_hundred = (log_size_after(tmp_path / str(n), n) for n in (100, 200))
    assert hundred < 800_000 + 100 * 5000 + 300_000
    assert two_hundred - hundred < 100 * 5000 * 1.2


def test_plans_and_parallel_calls_cost_the_same_bytes_in_a_late_turn(app, home):
    def stored():
        return sql(home, "SELECT sum(length(state)) FROM stored_events")[0][0]

    replies = [[call("add", a=1, b=2), call("add", a=3, b=4)], "done"] * 60
    for strategy in ("plan", "react"):
        agent, _ = scripted(app, replies, strategy=strategy)
        sizes = []
        for _ in range(60):
            agent.ask("go", session_id=strategy)
            sizes.append(stored())
        assert sizes[59] - sizes[58] < 1.05 * (sizes[5] - sizes[4])
