import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from legate import Legate
from tests.api.serving import TOKEN, eventually
from tests.kit import assert_sound, run_python, spawn

pytestmark = pytest.mark.slow

AGENT = """
    import multiprocessing, os, threading, time
    from legate import Agent, Legate, tool
    from legate.testing import FunctionModel, call
    from tests.kit import run_python
    model = FunctionModel(lambda request: "Hello.")
    agent = Agent("a", model=model)
"""


def ids():
    with Legate() as app:
        assert_sound(app)
        return sorted(row.id for row in app.sessions.list())


@pytest.mark.parametrize("used", ["agent", "Agent('a', model=model, app=Legate())"])
def test_a_daemon_keeps_all_it_acknowledges_after_its_parent_has_left(used):
    daemon = f"""
    agent.ask("Hi.", session_id="parent")
    Legate().sessions.list()
    parent = os.getpid()
    if os.fork():
        sys.exit()
    agent = {used}
    assert agent.ask("Hi.", session_id="early").success
    while os.getppid() == parent:
        time.sleep(0.01)
    run_python("from legate import Legate; Legate().tokens.list()")
    assert agent.ask("Again.", session_id="parent").success
    print(agent.ask("Hi.", session_id="late").status, flush=True)
    os._exit(0)
    """
    assert run_python(AGENT + daemon) == "success\n"
    assert ids() == ["early", "late", "parent"]


def test_children_that_are_forked_from_a_busy_process_work_beside_it():
    busy = """
    app, done = Legate(), threading.Event()
    agent = Agent("a", model=model, app=app)

    def talk(session_id):
        assert agent.ask("Hi.", session_id=session_id, state={"app:last": session_id}).success
        assert app.sessions.get(session_id).status == "success"

    def keep_busy(name):
        while not done.is_set():
            talk(name)

    talk("t0")
    threads = [threading.Thread(target=keep_busy, args=[f"t{n}"]) for n in range(2)]
    [thread.start() for thread in threads]
    for number in range(8):
        child = multiprocessing.get_context("fork").Process(target=talk, args=[f"c{number}"])
        child.start()
        child.join(60)
        print(child.exitcode)
    done.set()
    """
    assert run_python(AGENT + busy).split() == ["0"] * 8
    assert ids() == [*(f"c{n}" for n in range(8)), "t0", "t1"]


def test_a_child_neither_takes_its_parents_run_nor_keeps_it_locked(app):
    forks_in_a_tool = """
    from legate import ConflictError

    @tool(effect="read")
    def work() -> None:
        '''Leave a child behind.'''
        if not os.fork():
            try:
                Legate().sessions.resume("s")
            except ConflictError as error:
                print(error, flush=True)
            sys.stdin.read()
            os._exit(0)
        time.sleep(60)

    model = FunctionModel(lambda request: call("work"))
    Agent("a", model=model, tools=[work], planning_strategy="react").ask("Go.", session_id="s")
    """
    with spawn(AGENT + forks_in_a_tool, stdin=subprocess.PIPE) as parent:
        refusal = parent.stdout.readline()
        parent.kill()
        parent.wait()
        assert "session 's' is " in refusal
        assert app.sessions.cancel("s").status == "cancelled"


def test_a_fork_during_another_threads_first_query_waits_for_it():
    first_query = """
    import sqlalchemy
    app, opening, create_engine = Legate(), threading.Event(), sqlalchemy.create_engine
    app.tokens.list()

    def slowly(*given, **options):
        opening.set()
        time.sleep(0.3)
        return create_engine(*given, **options)

    sqlalchemy.create_engine = slowly
    threading.Thread(target=app.sessions.list).start()
    opening.wait()
    if not os.fork():
        print(app.sessions.list(), flush=True)
        os._exit(0)
    os.wait()
    """
    imports = "    import os, threading, time\n    from legate import Legate"
    assert run_python(imports + first_query) == "[]\n"


@pytest.mark.parametrize("delay", [0.01, 0.05, 0.15])
def test_a_child_that_is_forked_during_another_threads_first_turn_works(delay):
    first_turn = f"""
    threading.Thread(target=agent.ask, args=["Hi."], kwargs={{"session_id": "parent"}}).start()
    time.sleep({delay})
    if not os.fork():
        __import__("signal").alarm(30)
        print(agent.ask("Hi.", session_id="child").status, sys.getswitchinterval(), flush=True)
        os._exit(0)
    os.wait()
    """
    assert run_python(AGENT + first_turn) == "success 0.005\n"
    assert ids() == ["child", "parent"]


@pytest.mark.sqlite
def test_an_idle_child_refuses_a_store_that_was_restored_meanwhile():
    idles = """
    from legate import StoreError
    app = Legate()
    agent = Agent("a", model=model, app=app)
    agent.ask("One.", session_id="s")
    app.db.backup("monday.db")
    agent.ask("Two.", session_id="s")
    if os.fork():
        sys.exit()
    sys.stdin.read()
    try:
        agent.ask("Three.", session_id="s")
    except StoreError as error:
        print(error)
    """
    with spawn(AGENT + idles, stdin=subprocess.PIPE) as parent:
        parent.wait()
        with Legate() as app:
            app.db.restore("monday.db")
        assert "were moved or replaced" in parent.communicate()[0]
    assert ids() == ["s"]


def test_gunicorn_serves_an_application_that_was_used_before_the_fork():
    Path("site_.py").write_text(
        "from legate import Agent, Legate\n"
        "from legate.api import create_app\n"
        "from legate.testing import FunctionModel\n"
        f"legate = Legate(api_token={TOKEN!r})\n"
        "agent = Agent('a', model=FunctionModel(lambda request: 'Hello.'), app=legate)\n"
        "agent.ask('Warm up.', session_id='s')\n"
        "legate.sessions.list()\n"
        "app = create_app(legate)\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = ["--preload", "--workers=2", "--worker-class=uvicorn.workers.UvicornWorker"]
    command = [sys.executable, "-m", "gunicorn", *options, f"--bind={address}", "site_:app"]

    def ask(number):
        message = {"input": "Hi.", "session_id": f"s{number:02}", "wait": True}
        url, headers = (
            f"http://{address}/api/v1/agents/a/runs",
            {"Authorization": f"Bearer {TOKEN}"},
        )
        return httpx.post(url, json=message, headers=headers, timeout=60).json()["status"]

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", int(address.partition(":")[2])))

    with subprocess.Popen(command, start_new_session=True) as master:
        try:
            assert eventually(is_listening)
            with ThreadPoolExecutor(8) as clients:
                assert set(clients.map(ask, range(24))) == {"success"}
        finally:
            os.killpg(master.pid, signal.SIGKILL)
    assert len(ids()) == 25
