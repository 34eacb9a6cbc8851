import sys
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, Legate, NotFoundError
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, data, sent

BODY = "Always sign with a quill."
KEYS = "name: letters\ndescription: Writes a letter à l'ancienne.\ntools: [send]"
LETTERS = f"---\n{KEYS}\n---\n\n{BODY}\n"


@pytest.fixture
def app(project):
    project("tools/mail.py", "from tests.kit import send")
    project(
        "skills/sums.yaml",
        "name: sums\ndescription: Adds.\ninstructions: Use it.\ntools: calculator",
    )
    Path("skills/letters/forms").mkdir(parents=True)
    Path("skills/letters/SKILL.md").write_text(LETTERS)
    Path("skills/letters/forms/formal.txt").write_text("Dear Sir")
    with Legate() as app:
        yield app


def skilled(app, *replies, **options):
    model, options = (
        ScriptedModel(replies),
        {"planning_strategy": "react", "skills": ["*"]} | options,
    )
    return Agent("a", model=model, app=app, **options), model.requests


def outcomes(app):
    return [each["error"] or each["result"] for each in data(app, "tool.finished")]


def test_a_skills_body_and_tools_are_there_only_while_it_is_active(app):
    activate, deactivate = (
        call(f"{verb}_skill", name="letters") for verb in ("activate", "deactivate")
    )
    read = call("read_skill_file", skill="letters", path="forms/formal.txt")
    script = [
        call("send", to="early"),
        activate,
        read,
        "Ready.",
        call("send", to="ann"),
        deactivate,
    ]
    agent, requests = skilled(app, *script, call("send", to="late"), "Done.")
    agent.ask("Prepare", session_id="s")
    agent.ask("Write", session_id="s")

    assert [BODY in str(request) for request in requests] == [False] * 2 + [True] * 4 + [False] * 2
    assert all("- letters: Writes a letter à l'ancienne." in each.system for each in requests)
    offered = [[tool.name for tool in request.tools] for request in requests]
    assert offered[0] == offered[-1] == ["activate_skill"]
    assert set(offered[2]) == {"activate_skill", "deactivate_skill", "read_skill_file", "send"}
    assert (sent(), outcomes(app)[2]) == (["ann"], "Dear Sir")
    third = [e.seq for e in app.sessions.events("s") if e.type == "model.requested"][2]
    assert ("phase", "skill letters") in [
        (f.tier, f.source) for f in app.sessions.context("s", third).fragments
    ]

    assert app.sessions.replay(current=True).divergences == []
    Path("skills").rename("gone")
    assert_sound(app)


def test_the_plan_strategy_plans_again_with_a_new_skill(app):
    script = call("activate_skill", name="letters"), call("send", to="ann"), "Sent."
    agent, requests = skilled(app, *script, planning_strategy="plan")
    assert (agent.ask("Write").answer, sent()) == ("Sent.", ["ann"])
    assert ["- send:" in request.system for request in requests[:2]] == [False, True]
    assert_sound(app)


def test_safety_covers_a_skills_tools_also_after_a_wait(app):
    script = call("activate_skill", name="letters"), call("send", to="ann"), "Sent."
    agent, _ = skilled(app, *script, safety={"approve_writes": True, "deny": ["calculator"]})
    (request,) = agent.ask("Write").pending
    assert (app.pending.approve(request.id).answer, sent()) == ("Sent.", ["ann"])
    with pytest.raises(ConfigurationError, match="unknown tool 'sned'"):
        skilled(app, safety={"deny": ["sned"]})[0].start()


def test_a_skill_cannot_read_outside_its_folder(app):
    Path("secret.txt").write_text("secret")
    Path("skills/letters/.env").write_text("secret")
    Path("skills/letters/link").symlink_to("../../secret.txt")
    Path("skills/letters/up").symlink_to("../..")
    Path("skills/letters/loop").symlink_to("loop")
    paths = [
        "../../secret.txt",
        str(Path("secret.txt").resolve()),
        "link",
        "up/secret.txt",
        "loop/../link",
        "loop/../up/secret.txt",
        "x" * 5000,
        ".env",
        "\0",
    ]
    reads = [call("read_skill_file", skill="letters", path=path) for path in paths]
    agent, requests = skilled(app, call("activate_skill", name="letters"), reads, "No.")
    agent.ask("Pry")
    assert all("has no file" in each for each in outcomes(app)[1:])
    assert requests[1].system.endswith("read_skill_file: forms/formal.txt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"Just text", "must begin with its keys"),
        (b"---\nname: bad\ndescription: a: b\ntools: a: b\n---\n", "line 4: broken YAML"),
        (b"---\nname: bad\n---\n", "the key description is missing"),
        (b"---\nname: " + b"a" * 65 + b"\ndescription: d\n---\n", "a name is up to 64"),
        (b"---\nname: letters\ndescription: d\n---\n", "has the name of"),
        (b"---\nname: bad\ndescription: d\ntools: {a: b}\n---\n", "tools is a list"),
        (LETTERS.encode("utf-16"), "is not UTF-8 text"),
        (b"x" * 1_000_001, "larger than 1 MB"),
    ],
    ids=range(8),
)
def test_a_malformed_skill_is_named_and_the_others_load(app, cli, caplog, content, cause):
    Path("skills/wrong").mkdir()
    Path("skills/wrong/SKILL.md").write_bytes(content)
    listed = cli("skill", "list")
    assert ("letters" in listed.out, "wrong/SKILL.md" in listed.err, cause in listed.err) == (
        True,
    ) * 3
    agent, requests = skilled(app, "Hello.")
    agent.ask("Hi")
    assert ("- sums: Adds." in requests[0].system, cause in caplog.text) == (True, True)
    with pytest.raises(ConfigurationError, match=cause):
        skilled(app, skills=["wrong"])[0].start()


def test_a_skill_as_windows_saves_it_reads_the_same(app):
    clean = app.skills.get("letters").model_dump(exclude={"file"})
    Path("skills/letters/SKILL.md").unlink()
    Path("skills/letters/skill.MD").write_bytes(LETTERS.replace("\n", " \r\n").encode("utf-8-sig"))
    assert app.skills.get("Letters").model_dump(exclude={"file"}) == clean


def test_a_title_as_the_name_and_no_description_are_accepted(app):
    Path("skills/forms").mkdir()
    Path("skills/forms/SKILL.md").write_text("---\nname: PDF Forms\n---\nFills\nforms.\n\nMore.")
    assert app.skills.get("forms").description == "Fills forms."


def test_a_skill_from_elsewhere_is_given_by_its_path(app):
    Path("other").mkdir()
    head = "name: other\ndescription: d\nlicense: MIT\nallowed-tools: Bash(git:*) calculator"
    Path("other/SKILL.md").write_text(f"---\n{head}\n---\nBody")
    agent, requests = skilled(
        app, call("activate_skill", name="other"), "Ok.", skills=[Path("other")]
    )
    agent.ask("Go")
    assert [tool.name for tool in requests[1].tools] == [
        "calculator",
        "activate_skill",
        "deactivate_skill",
    ]
    with pytest.raises(NotFoundError, match="unknown skill 'leters'; did you mean 'letters'"):
        skilled(app, skills=["leters"])[0].start()


def test_refreshing_reports_what_changed_and_outdates_a_servers_agents(app, cli):
    assert cli("skill", "refresh", "--json").json["added"] == ["letters", "sums"]
    agent, _ = skilled(app)
    agent.start()
    assert (cli("skill", "refresh").out, agent._started.is_outdated()) == (
        "No skill has changed.\n",
        False,
    )
    Path("skills/letters/forms/formal.txt").write_text("Dear Madam")
    Path("skills/sums.yaml").write_text("name: maths\ndescription: d\ninstructions: i")
    assert cli("skill", "refresh").out.split() == [
        "added",
        "maths",
        "changed",
        "letters",
        "removed",
        "sums",
    ]
    assert agent._started.is_outdated()
    assert BODY in cli("skill", "show", "letters").out


def test_a_skill_that_would_fill_the_window_is_refused(app):
    Path("skills/letters/SKILL.md").write_text(LETTERS + "word " * 4000)
    agent, _ = skilled(app, call("activate_skill", name="letters"), "No.", context_window=4000)
    assert agent.ask("Write").answer == "No."
    assert "a context_window of 4,000 gives them 1,500" in outcomes(app)[0]


def test_the_commands_name_a_tool_that_a_skill_lacks(app, cli):
    keys = "tools: [sned]\nallowed-tools: Bash(git add:*) calculator"
    Path("skills/letters/SKILL.md").write_text(LETTERS.replace("tools: [send]", keys))
    for words in (["list"], ["show", "letters"], ["refresh"]):
        assert "unknown tool 'sned'; did you mean 'send'" in cli("skill", *words).err
    assert app.skills.get("letters").tools == ["sned", "calculator"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_whose_name_is_not_utf_8_is_left_out(app):
    Path("skills/letters/caf\udce9.md").touch()
    assert app.skills.refresh().errors == {}
    assert app.skills.get("letters").files == ["forms/formal.txt"]


def write_skill(head):
    Path("skills/other").mkdir()
    Path("skills/other/SKILL.md").write_text(f"---\n{head}\n---\nBody")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Refunds. Use when: asked.", None),
        ("Closes Ann's issue #12 \\n 😀", None),
        ("[Beta] Refunds", None),
        ('"Refund" means: pay back', None),
        ("Use it. " * 200 + "Always.", None),
        ("Use when:\n  asked: twice\n\n  or more", "Use when: asked: twice or more"),
        ('"Quoted: once" # a comment', "Quoted: once"),
        (">-\n  Folded: once\n\n  and again", "Folded: once and again"),
    ],
    ids=range(8),
)
def test_a_description_is_read_as_its_author_meant_it(app, written, meant):
    write_skill(f"description: {written}\nargument-hint: [a] [b]\ntools: Read, Bash(git:*), send")
    skill = app.skills.get("other")
    assert (skill.description, skill.tools, skill.error) == (meant or written, ["send"], None)


def test_a_skill_that_only_a_person_may_invoke_needs_approval(app):
    write_skill("description: Deploys.\ndisable-model-invocation: true")
    calls = [call("activate_skill", name=name) for name in ("sums", " Other")]
    (request,) = skilled(app, *calls)[0].ask("Go").pending
    assert (request.kind, request.arguments) == ("approval", {"name": " Other"})


def test_a_skills_own_restrictions_are_not_dropped_unsaid(app, caplog):
    write_skill("description: d\ndisallowed-tools: Bash calculator\nhooks: {PreToolUse: [x]}")
    skilled(app, skills=["other"])[0].start()
    assert "its hooks are not run" in caplog.text
    with pytest.raises(ConfigurationError, match="deny 'calculator' in the agent's `safety`"):
        skilled(app, skills=["other", "sums"])[0].start()
