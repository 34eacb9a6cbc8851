import asyncio
import os
import signal
import sys

import pytest

from legate import Agent, ConfigurationError
from legate.domain.errors import TemplateLimitError
from legate.domain.templates.sandbox import fill, holds, render
from legate.domain.templates.variables import variables
from legate.runtime.templates import limits, pool
from legate.runtime.templates.limits import run_limited
from legate.tools.context import ToolState
from tests.kit import assert_sound, data, run_python
from tests.runtime.teams.kit import says

pytestmark = pytest.mark.slow

TIME, MEMORY = "limit of 0.2 s of CPU time", "limit of 512 MB of memory"
STATE = {"items": list(range(3000)), "huge": 10**10}
ENDLESS = "{% for a in items %}" * 4 + "{% endfor %}" * 4
LOOP = "{% for n in [1, 2] %}{{ n }}{% endfor %}"
SHARED = "{% set a = (1,) %}{% set b = (1,) %}" + "{% set a = (a, a) %}{% set b = (b, b) %}" * 50

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits memory")


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(limits, "CPU_SECONDS", 0.2)


@pytest.fixture
def workers(monkeypatch):
    """The processes of a new pool, in which only a stop ends a slow template."""
    started = []

    class Worker(pool._Worker):
        def __init__(self):
            super().__init__()
            started.append(self._process)

    monkeypatch.setattr(limits, "CPU_SECONDS", 300)
    monkeypatch.setattr(pool, "_Worker", Worker)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    yield started
    for process in started:
        process.kill()
        process.wait()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def all_ended(processes):
    return until(lambda: all(process.returncode is not None for process in processes))


@pytest.mark.parametrize(
    ("instruction", "limit"),
    [
        (ENDLESS, TIME),
        pytest.param("{{ 'x' | center(10000000000) | length }}", MEMORY, marks=linux),
        (
            "{% macro m(n) %}{{ n in state }}{{ m(n + 1) }}{% endmacro %}{{ m(0) }}",
            "recurs",
        ),
    ],
    ids=["time", "memory", "depth"],
)
def test_a_template_past_a_limit_fails_its_run_and_no_other(app, short_limit, instruction, limit):
    error = says("a", instruction=instruction, app=app).ask("go", state=STATE).error_message
    assert error.startswith("instruction: the template ")
    assert limit in error
    assert says("b", instruction=LOOP, app=app).ask("go").success
    assert_sound(app)


@linux
def test_conditions_and_values_have_the_limits_too(app):
    greedy, child = "'x'.zfill(huge)", says("child", app=app)
    for key, text in {"loop_condition": greedy, "answer": f"{{{{ {greedy} }}}}"}.items():
        flow = Agent(key, type="loop", sub_agents=[child], app=app, **{key: text})
        error = flow.ask("go", state=STATE).error_message
        assert error == f"{key}: the template needs more than its {MEMORY}"
    assert_sound(app)


RUNAWAYS = {
    "macros": "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n else '' }}{% endmacro %}{{ m(60) }}",
    "recursive loop": "{% for a in items recursive %}"
    "{{ loop(items) if loop.depth < 5 else '' }}{% endfor %}",
    "concatenation": "{% set a = 'x' %}" + "{% set a = a ~ a %}" * 50,
    "addition": "{% set a = [1] %}" + "{% set a = a + a %}" * 50,
    "escapes": "{{ " + "[" * 40 + "'\\\\'" + "] ~ ''" * 40 + " }}",
    "integers": "{% set a = huge %}" + "{% set a = a * a %}" * 50,
    "comparison": SHARED + "{{ a == b }}",
    "hash": SHARED + "{{ a in {} }}",
    "error text": SHARED + "{{ items.index(a) }}",
    "membership": "{% for a in items %}{% for b in items if -1 in items %}{% endfor %}{% endfor %}",
    "block": "{% set a %}" + ENDLESS.replace("%}{% end", "%}x{% end", 1) + "{% endset %}",
    "indent": "{{ 'a\nb' | indent(huge) }}",
    "percent": "{{ '%*d' % (huge, 1) }}",
    "format": "{{ '{:{}}'.format(1, huge) }}",
    "ljust": "{{ 'a'.ljust(huge) }}",
    "expandtabs": "{{ '\t'.expandtabs(2000000000) }}",
    "replace": "{{ 'aaaaaaaaaa'" + " | replace('a', 'aaaaaaaaaa')" * 12 + " }}",
    "join": "{{ items | join('x' | center(1000000)) }}",
    "batch": "{{ [1] | batch(huge, 0) | list }}",
    "slice": "{{ [1] | slice(huge, 0) | list }}",
    "round": "{{ 1 | round(huge, 'ceil') }}",
    "tojson": "{{ items | tojson(huge) }}",
    "sum": "{{ [1] | slice(1000000, 0) | sum(start=[]) }}",
    "wordwrap": "{{ ('x' | center(9000000)).replace(' ', 'x') | wordwrap(1) }}",
    "urlize": "{{ (('x' | center(900000)).replace(' ', ')') ~ 'x.') | urlize }}",
    "autoescape": "{% autoescape 'x' | center(10000000000) %}{% endautoescape %}",
    "compiling": "{{ huge }}" * 300_000,
}


@linux
@pytest.mark.parametrize("kind", RUNAWAYS)
def test_every_way_to_run_away_meets_a_limit(app, short_limit, kind):
    error = says("a", instruction=RUNAWAYS[kind], app=app).ask("go", state=STATE).error_message
    assert TIME in error or MEMORY in error


async def test_slow_templates_hold_up_no_other_and_end_with_their_runs(app, workers):
    slow = says("slow", instruction=ENDLESS, app=app)
    runs = [asyncio.create_task(slow.ask_async("go", state=STATE)) for _ in range(10)]
    await until(lambda: len(workers) >= 2)
    assert (await says("other", instruction=LOOP, app=app).ask_async("go")).success
    assert (len(workers), any(run.done() for run in runs)) == (3, False)
    for run in runs:
        run.cancel()
    await asyncio.gather(*runs, return_exceptions=True)
    await all_ended(workers[:2])
    assert_sound(app)


async def test_a_timeout_stops_a_template(app, workers):
    agent = says("a", instruction=ENDLESS, timeout=0.5, app=app)
    assert "time" in (await agent.ask_async("go", session_id="s", state=STATE)).error_message
    assert [stop["reason"] for stop in data(app, "run.stopped", "s")] == ["timeout"]
    await all_ended(workers)
    assert_sound(app)


async def test_a_cancel_stops_a_template(app, workers):
    agent = says("a", instruction=ENDLESS, app=app)
    run = asyncio.create_task(agent.ask_async("go", session_id="s", state=STATE))
    await until(lambda: workers)
    await asyncio.to_thread(app.sessions.cancel, "s")
    assert (await run).status == "cancelled"
    await all_ended(workers)
    assert_sound(app)


async def test_a_worker_is_reused_and_replaced_if_it_has_died(workers):
    assert [await run_limited(render, LOOP, {}) for _ in range(2)] == ["12", "12"]
    (first,) = workers
    os.kill(first.pid, signal.SIGKILL)
    assert await run_limited(render, LOOP, {}) == "12"


async def test_a_worker_that_is_killed_at_work_fails_its_template(workers):
    run = asyncio.create_task(run_limited(render, ENDLESS, STATE))
    await until(lambda: workers)
    os.kill(workers[0].pid, signal.SIGKILL)
    with pytest.raises(TemplateLimitError, match="its process ended with code -9"):
        await run


async def test_a_plain_template_needs_no_worker_until_its_values_are_large(workers):
    text = "{% if n > 1 and role in ['a', 'b'] %}{{ who | default('you') }}: {{ items }}{% endif %}"
    assert await run_limited(render, text, {"n": 2, "role": "a", "items": [1]}) == "you: [1]"
    assert await run_limited(holds, "items | length > 1", {"items": [1, 2]})
    assert await run_limited(fill, {"n": 1}, {}) == {"n": 1}
    assert workers == []
    assert await run_limited(holds, "items | length > 1", {"items": [0] * 100_000})
    assert len(workers) == 1


@pytest.mark.parametrize(
    "source",
    [
        "{{ user.name }} {{ state['odd key'] }} {{ user }} {{ temp.nothing | default(0) }}",
        "{% for key, value in user.items() %}{{ key | upper }}={{ value }}\r\n{% endfor %}",
        "{{ order.items | map(attribute='n') | sum }} {{ order.get('x', 1) }} {{ user.get('x') }}",
        "{{ 'user:name' in state }} {{ state | length }} {{ state | string }} {{ 1 in user }}",
        {"a": ["{{ order.items | reverse | list }}", "{{ user }}", "{{ 2 * 3 }}!", None]},
    ],
)
async def test_limits_change_no_result(source):
    own = {"order": {"items": [{"n": 1}, {"n": 2.5}]}, "odd key": "é"}
    names = variables(ToolState(own | {"user:name": "Ada"}), own)
    assert await run_limited(fill, source, names) == fill(source, names)


async def test_a_worker_reads_only_the_shared_scopes_that_it_uses():
    read = []
    state = ToolState({}, lambda scope: read.append(scope) or (1, {f"{scope}:name": "Ada"}))
    assert await run_limited(render, "{{ user.name | upper }}", variables(state, {})) == "ADA"
    assert read == ["user"]


def test_a_mistake_is_found_at_once_or_in_a_long_template_when_it_runs(app):
    with pytest.raises(ConfigurationError, match="No filter named 'uper'"):
        Agent("a", instruction="{{ input | uper }}")
    agent = says("a", instruction="{{ input }}" * 2000 + "{{ input | uper }}", app=app)
    assert "No filter named 'uper'" in agent.ask("go").error_message


def test_a_forked_process_has_workers_of_its_own():
    code = """
        import asyncio, os
        from legate.domain.templates.sandbox import render
        from legate.runtime.templates.limits import run_limited

        async def echoes(text):
            shown = [await run_limited(render, "{{ a | upper }}", {"a": text}) for _ in range(200)]
            return set(shown) == {text.upper()}

        assert asyncio.run(echoes("before"))
        if not os.fork():
            os._exit(not asyncio.run(echoes("child")))
        print(asyncio.run(echoes("parent")), os.wait()[1])
    """
    assert run_python(code) == "True 0\n"
