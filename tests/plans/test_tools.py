import os
import socket
import sys

import pytest

from tests.npm import installed
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import call, command, executed, results, worker, write


@on(worlds.Git, worlds.Directory)
def test_no_path_leaves_the_sandbox(app, world, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    (world.root / "out").symlink_to(tmp_path)
    (world.root / "peek").symlink_to(tmp_path / "secret.txt")
    (world.root / "loop").symlink_to("loop")
    isinstance(world, worlds.Git) and world.commit()
    paths = [
        "../../../../../../secret.txt",
        f"{tmp_path}/secret.txt",
        "out/secret.txt",
        "peek",
        "out/new",
    ]
    calls = [each for p in paths for each in (call("read_file", path=p), write(p, "x"))]
    others = [
        call("list_files", path="out"),
        call("search_files", text="secret"),
        write("loop", ""),
    ]
    past_a_loop = [call("read_file", path="loop/../peek"), write("loop/../out/new", "x")]
    agent = worker(
        app, {"Escape": [*past_a_loop, *calls, *others, write(".git", ""), write("a\0", "")]}
    )
    plan = executed(app, None, agent=agent)
    peeked, written, *said = results(app, plan)
    for refusal in (peeked, written):  # Which of the two depends on the Python.
        assert refusal.endswith(("is a loop of links", "is outside the sandbox"))
    assert said == [
        *(f"{path} is outside the sandbox" for path in paths for _ in "rw"),
        "out is outside the sandbox",
        "no matches",
        "loop is a loop of links",
        ".git is not a file that a plan on it can change",
        "a path cannot hold NUL",
    ]
    assert ((tmp_path / "secret.txt").read_text(), plan.changed) == ("secret", [])


def test_the_file_tools_say_what_they_found_or_why_not(app, world):
    world.put("long.txt", "".join(f"{n:099}\n" for n in range(1, 201)))
    (world.root / "latin.txt").write_bytes(b"caf\xe9")
    expected = [
        (call("search_files", text="IMPORT"), "test_calc.py:1: from calc import add"),
        (call("list_files", path="it/old"), "old/notes.txt"),
        (call("read_file", path=f"{world.root}/calc.py", start_line=2), "    return a - b\n"),
        (call("read_file", path="none"), "none: No such file or directory"),
        (call("read_file", path="latin.txt"), "latin.txt is not text in UTF-8"),
        (call("read_file", path="old"), "old is not a file of at most 2 MB"),
        (
            call("edit_file", path="calc.py", old="b", new="c"),
            "`old` occurs 2 times in calc.py, and not once",
        ),
        (write("calc.py/x", ""), "calc.py/x: File exists"),
        (write("old", ""), "old: Is a directory"),
    ]
    plan = executed(
        app, {"Look": [*(each for each, _ in expected), call("read_file", path="long.txt")]}
    )
    *got, long = results(app, plan)
    assert got == [text for _, text in expected]
    assert long.endswith("160\n[more from start_line=161]")


def test_a_command_has_no_network_secret_or_other_file(app, world, home, tmp_path, confined):
    os.environ["SOME_SECRET"] = "hunter2"
    (tmp_path / "mine.txt").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as own:
        connect = (
            f"{sys.executable} -c 'import socket; socket.create_connection({own.getsockname()})'"
        )
        lines = [
            connect.replace("'127.0.0.1'", '"127.0.0.1"'),
            "env | grep -c hunter2",
            f"cat {tmp_path}/mine.txt {home}/master.key",
            f"echo x > {tmp_path}/made.txt; touch {sys.prefix}/made.txt",
            "pwd; echo x > calc.py",
        ]
        plan = executed(app, {"Probe": [command(line) for line in lines]})
    network, secret, files, written, own = results(app, plan)
    assert "ConnectionRefusedError" in network["output"]
    assert (secret["output"], files["output"].count("No such file")) == ("0\n", 2)
    assert "Read-only file system" in written["output"]
    assert not (tmp_path / "made.txt").exists()
    assert own == {"exit_code": 0, "output": f"{world.root}\n"}
    assert (world.root / "calc.py").read_text() == worlds.BROKEN


def test_a_command_is_stopped_in_time_and_its_output_bounded(app, confined):
    worlds.Directory().register(app, timeout=1)
    plan = executed(app, {"Run": [command("yes"), command("sleep 600 & echo left")]})
    endless, leaving = results(app, plan)
    assert (endless["exit_code"], len(endless["output"]) < 16_100) == (None, True)
    assert leaving == {"exit_code": 0, "output": "left\n"}


@on(worlds.Git, worlds.Directory)
def test_shared_folders_can_be_used_but_not_changed(app, world, confined):
    world.put("node_modules/lib.js", "installed")
    plan = executed(app, {"Use": [command("cat node_modules/lib.js; touch node_modules/x")]})
    assert results(app, plan)[0]["output"].startswith("installedtouch: ")
    assert plan.changed == []


def test_without_bubblewrap_a_command_needs_approval_and_checks_wait(app, world, unconfined):
    os.environ["SOME_SECRET"] = "hunter2"
    agent = worker(app, {"Run": [command("env > env.txt")]})
    plan = executed(app, None, agent=agent, checks=["! grep hunter2 env.txt"])
    assert [request.arguments for request in plan.pending] == [{"command": "env > env.txt"}]
    app.pending.approve(plan.pending[0].id)
    (check,) = app.plans.get(plan.id).checks
    assert (check.passed, check.output[:26]) == (None, "bubblewrap cannot run here")
    assert app.plans.apply(plan.id).checks[0].passed
    assert "PATH=" in (world.root / "env.txt").read_text()


@pytest.mark.real_servers
def test_an_mcp_file_server_is_pointed_at_the_sandbox(app, world, tmp_path):
    package = "@modelcontextprotocol/server-filesystem"
    main = str(installed(f"{package}@2026.8.31") / package / "dist/index.js")
    servers = {
        name: {"command": "node", "args": [main, root], "tools": ["write_file"]}
        for name, root in (("own", "project"), ("wide", str(tmp_path)))
    }
    path = str(world.root / "made.txt")
    calls = [call(f"{name}__write_file", path=path, content="x\n") for name in servers]
    agent = worker(app, {"Write": calls}, mcp_servers=servers)
    plan = executed(app, None, agent=agent)
    assert [request.tool for request in plan.pending] == ["wide__write_file"]
    app.pending.deny(plan.pending[0].id)
    assert "+++ b/made.txt" in app.plans.diff(plan.id)
    assert not (world.root / "made.txt").exists()


@on(worlds.Directory)
def test_a_long_first_line_counts_for_the_part_that_is_read(app, world):
    (world.root / "long.txt").write_text(("x" * 12_000 + "\n") * 2)
    plan = executed(app, {"Read": [call("read_file", path="long.txt")]})
    assert results(app, plan)[0].endswith("x\n[more from start_line=2]")


@on(worlds.Directory, worlds.Bucket)
def test_ignored_files_do_not_count_for_the_limit(app, world):
    for number in range(12):
        world.put(f"a{number}.log", "noise")
    fields = world.fields | {"ignore": ["*.log"], "max_files": 8}
    app.resources.add("it", world.type, world.location, fields=fields, replace=True)
    assert "calc.py" in results(app, executed(app, {"Look": [call("list_files")]}))[0]


@on(worlds.Directory)
def test_reading_past_the_end_says_so(app, world):
    plan = executed(app, {"Read": [call("read_file", path="calc.py", start_line=3)]})
    assert results(app, plan) == ["calc.py ends before line 3"]
