"""A saved agent whose file has left its project."""

import os
import shutil
from pathlib import Path

import pytest

from legate import Agent, ConflictError, Legate
from legate.api import create_app
from tests.api.serving import TOKEN, problem, served
from tests.kit import assert_sound, run_python

YAML = "name: a\ntype: tool\ntools: [current_time]\nwebhook: {allow_unsigned: true}\n"
REFUSED = r"removed from agents/a\.yaml.*`legate agent save a`"


def write(file, text):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(text)


def ask(name="a", **options):
    with Legate() as app:
        return app.agents.get(name).ask("{}", **options)


@pytest.fixture(params=["its own store", "a shared store"])
def shop(request, home, tmp_path, monkeypatch):
    write(tmp_path / "shop/legate.toml", "")
    monkeypatch.chdir(tmp_path / "shop")
    if request.param == "its own store":
        os.environ["LEGATE_HOME"] = str(tmp_path / "shop/.legate")
    write("agents/a.yaml", YAML)
    return tmp_path / "shop"


def test_it_takes_no_new_run_by_any_way_and_keeps_its_history(shop):
    write("agents/team.yaml", "name: team\ntype: sequential\nsub_agents: [a]\n")
    assert ask(session_id="s").success
    Path("agents/a.yaml").unlink()
    for name in ("a", "team"):
        with pytest.raises(ConflictError, match=REFUSED):
            ask(name)
    with Legate(api_token=TOKEN) as app, served(create_app(app)) as client:
        problem(client.post("/api/v1/agents/a/runs", json={"input": "hi"}), 409)
        problem(client.post("/webhooks/agents/a/trigger", json={}), 409)
        assert "a" not in [each["id"] for each in client.get("/v1/models").json()["data"]]
        with pytest.raises(ConflictError, match=REFUSED):
            app.agents.start("a")
        assert (app.agents.status("a").status, len(app.agents.history("a"))) == ("stopped", 1)
        assert [row.id for row in app.sessions.list()] == ["s"]
        assert_sound(app)


@pytest.mark.parametrize("cure", ["put back", "save"])
def test_one_that_was_renamed_in_its_file_runs_again_after_either_cure(shop, cure):
    ask()
    write("agents/a.yaml", YAML.replace("name: a", "name: b"))
    with pytest.raises(ConflictError, match=REFUSED):
        ask()
    if cure == "save":
        with Legate() as app:
            assert app.agents.save("a").owner is None
    else:
        write("agents/a.yaml", YAML)
    assert ask().success


@pytest.mark.slow
def test_one_that_was_taken_out_of_a_python_file_is_refused(shop):
    program = """
        from legate import ConflictError, Legate

        try:
            print(Legate().agents.get("p").ask("{}").status)
        except ConflictError as error:
            print(error)
    """
    write(
        "agents/p.py",
        "from legate import Agent\np = Agent('p', type='tool', tools=['current_time'])",
    )
    assert run_python(program) == "success\n"
    write("agents/p.py", "")
    assert "was removed from agents/p.py" in run_python(program)


def test_another_project_and_a_process_without_autoload_still_run_it(shop, monkeypatch):
    ask()
    with Legate(autoload=False) as app:
        assert app.agents.get("a").ask("{}").success
    write(shop.parent / "other/legate.toml", "")
    monkeypatch.chdir(shop.parent / "other")
    assert ask().success


def test_a_programs_agent_and_a_saved_one_need_no_file(shop):
    with Legate() as app:
        Agent("made", type="tool", tools=["current_time"], app=app).ask("{}")
        app.agents.save("saved", type="tool", tools=["current_time"])
    assert [ask(name).status for name in ("made", "saved")] == ["success", "success"]


def test_a_process_of_the_previous_release_runs_what_the_next_has_added(
    home, tmp_path, monkeypatch
):
    write(tmp_path / "shop/legate.toml", "")
    monkeypatch.chdir(tmp_path / "shop")
    with Legate() as old:
        assert old.agents.list() == []
        write("agents/a.yaml", YAML)
        ask()
        shutil.rmtree("agents")  # The old release's machine never had the file.
        assert old.agents.get("a").ask("{}").success
