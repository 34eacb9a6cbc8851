"""Stores that have gone back to an earlier point: restored from a backup, or short of a tail."""

import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from legate import Agent, ConflictError, IntegrityError, Legate, LegateError, StoreError, tool
from legate.api import create_app
from legate.domain.store_history import LossNoticed, Missing, StoreHistory, StoreRewound
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, eventually, ok, served
from tests.kit import assert_sound, read_every_file, run_python, scripted, send, sent


def stubborn(request):
    """It sends whatever any message of the user's has asked for, until it is told that it has."""
    done = " ".join(each.text for each in request.messages if each.role == "tool")
    asked = [each.text for each in request.messages if each.role == "user"]
    missing = [to for to in asked if to != "thanks" and to not in done]
    if Path("back up").exists():
        Path("back up").unlink()
        with Legate() as app:
            app.db.backup("monday.db")
    return call("send", to=missing[0]) if missing else "Done."


def clerk(app, name="clerk", tools=(send,), **options):
    model = FunctionModel(stubborn)
    return Agent(name, model=model, tools=tools, planning_strategy="react", app=app, **options)


def pay_after_a_backup(make=clerk):
    """The backup is made in the middle of the run, which then makes its write."""
    with Legate() as app:
        Path("back up").touch()
        assert make(app).ask("ann", session_id="s").success
    assert sent() == ["ann"]


def restore():
    with Legate() as app:
        return app.db.restore("monday.db")


@pytest.fixture
def restored():
    """An application whose session `s` is held, and its agent."""
    pay_after_a_backup()
    restore()
    with Legate() as app:
        yield app, clerk(app)
        assert_sound(app)


def test_an_unfinished_run_is_in_the_inbox_and_nothing_moves_it(restored):
    app, agent = restored
    (hold,) = app.pending.list()
    assert (hold.kind, hold.tool, hold.arguments) == ("restored", "clerk", {"input": "ann"})
    assert app.sessions.get("s").status == "suspended"
    assert agent.resume("s").pending == app.sessions.resume("s").pending == [hold]
    with pytest.raises(ConflictError, match=f"takes no message until request {hold.id} is decided"):
        agent.ask("thanks", session_id="s")
    with pytest.raises(ConflictError, match="approve, retry or deny it"):
        app.pending.resolve(hold.id, result="done")
    assert sent() == ["ann"]


def test_an_approved_run_asks_before_each_write(restored):
    app, _ = restored
    (write,) = app.pending.approve(app.pending.list()[0].id).pending
    assert (write.kind, write.tool, write.arguments) == ("unknown_outcome", "send", {"to": "ann"})
    assert app.pending.resolve(write.id, result="sent to ann").answer == "Done."
    assert (sent(), app.pending.list()) == (["ann"], [])


def test_a_retried_run_writes_once_however_many_decide(restored):
    app, _ = restored
    (hold,) = app.pending.list()

    def retry(_):
        try:
            return app.pending.retry(hold.id, reason="It never happened.").status
        except ConflictError as error:
            return str(error)

    with ThreadPoolExecutor(2) as clicks:
        outcomes = sorted(clicks.map(retry, range(2)))
    assert outcomes == [f"request {hold.id} is closed: it was already retried", "success"]
    assert sent() == ["ann", "ann"]
    (row,) = app.audit.log(action="run.released")
    assert row.detail == f"{hold.id}: retried, It never happened."


@pytest.mark.parametrize("ending", ["deny", "cancel", "approve"])
def test_a_later_turn_that_takes_up_the_request_asks_too(restored, ending):
    app, agent = restored
    (hold,) = app.pending.list()
    ended = (
        app.sessions.cancel("s") if ending == "cancel" else getattr(app.pending, ending)(hold.id)
    )
    assert ended.status == ("suspended" if ending == "approve" else "cancelled")
    result = agent.ask("bob" if ending == "approve" else "thanks", session_id="s")
    assert [each.kind for each in app.pending.list()] == ["unknown_outcome"]
    assert app.pending.resolve(result.pending[0].id, result="sent to ann, bob").success
    assert sent() == ["ann"]
    assert agent.ask("cy", session_id="s").success


def test_an_approval_that_was_waiting_does_not_pay_again():
    gated = tool(name="send", approval=True)(send.run)
    with Legate() as app:
        agent = clerk(app, tools=[gated])
        (approval,) = agent.ask("ann", session_id="s").pending
        app.db.backup("monday.db")
        app.pending.approve(approval.id)
    restore()
    with Legate() as app:
        _agent = clerk(app, tools=[gated])
        (hold,) = app.pending.approve(approval.id).pending
        (write,) = app.pending.approve(hold.id).pending
        assert (write.kind, sent()) == ("unknown_outcome", ["ann"])
        assert app.pending.retry(write.id).success
        assert sent() == ["ann", "ann"]
        assert_sound(app)


def test_a_task_that_is_delegated_after_the_restore_asks_too():
    def boss(app):
        def reply(request):
            stubborn(request)
            task = call("delegate_task", target_agent_name="clerk", task="ann")
            return task if request.messages[-1].role == "user" else "Done."

        options = {"tools": ["delegate_task"], "can_delegate_to": [clerk(app)], "app": app}
        return Agent("boss", model=FunctionModel(reply), planning_strategy="react", **options)

    pay_after_a_backup(boss)
    restore()
    with Legate() as app:
        _agent = boss(app)
        (write,) = app.pending.approve(app.pending.list()[0].id).pending
        assert (write.kind, write.tool, sent()) == ("unknown_outcome", "send", ["ann"])
        assert app.pending.resolve(write.id, result="sent to ann").answer == "Done."
        assert_sound(app)


@pytest.mark.parametrize("denied", [False, True])
def test_a_job_that_is_held_is_not_started_again_unasked(denied):
    turn_has_ended = threading.Event()

    @tool(name="send", background=True)
    def later(to: str) -> str:
        """Send in the background."""
        turn_has_ended.wait(60)
        return send.run(to)

    def restarts(request):
        return call("send", to="ann") if request.messages[-1].role == "user" else "Started."

    def starter(app):
        model = FunctionModel(restarts)
        return Agent("a", model=model, tools=[later], planning_strategy="react", app=app)

    with Legate() as app:
        assert starter(app).ask("Send.", session_id="s").success
        app.db.backup("monday.db")
        turn_has_ended.set()
    restore()
    with Legate() as app:
        agent = starter(app)
        if denied:
            app.pending.deny(app.pending.list()[0].id)
            app.pending.resolve(app.pending.list()[0].id, result="sent")  # The job's own write.
        for _ in range(2):
            (write,) = agent.ask("How is it going?", session_id="s").pending
            assert app.pending.resolve(write.id, result="sent").success
        assert sent() == ["ann"]
        app.pending.retry(agent.ask("Send another.", session_id="s").pending[0].id)
        (request,) = agent.ask("And another.", session_id="s").pending
        # Unless it was resolved, the held job's own write may still have happened.
        assert ("no check has found" if denied else "may have had its effect") in request.why


def test_a_fork_of_a_held_session_is_not_held(restored):
    app, _ = restored
    forked = app.sessions.fork("s", app.sessions.events("s")[-1].seq)
    assert [each.kind for each in forked.pending] == ["approval"]


@pytest.mark.sqlite
def test_a_server_runs_no_queued_message_until_each_is_decided():
    queue_and_die = """
        import asyncio, os
        from legate import Agent, Legate
        from legate.api import create_app
        from legate.testing import FunctionModel
        from tests.api.serving import TOKEN, served
        app = Legate(api_token=TOKEN)
        agent = Agent("clerk", model=FunctionModel(lambda _: asyncio.sleep(60)), app=app)
        with served(create_app(app)) as client:
            client.post("/api/v1/agents/clerk/runs", json={"input": "first", "session_id": "s"})
            for to in ("ann", "bob", "cy"):
                client.post("/api/v1/agents/clerk/runs", json={"input": to, "session_id": "s"})
            app.db.backup("monday.db")
            os._exit(0)
    """
    run_python(queue_and_die)
    assert restore().held == 4
    with Legate(api_token=TOKEN) as app, served(create_app(app)) as client:
        model = FunctionModel(
            lambda r: (
                call("send", to=r.messages[-1].text) if r.messages[-1].role == "user" else "Ok"
            )
        )
        _agent = Agent("clerk", model=model, tools=[send], planning_strategy="react", app=app)
        holds = {each.arguments["input"]: each.id for each in app.pending.list()}
        for text, decision in [("ann", "retry"), ("first", "deny"), ("bob", "deny")]:
            ok(client.post(f"/api/v1/pending/{holds[text]}/{decision}"))
        ok(client.get("/readyz"))
        assert sent() == []
        assert "back in its queue" in app.pending.approve(holds["cy"]).error_message
        # The first, which was cancelled, leaves the next in doubt too.
        assert eventually(lambda: len(app.pending.list()) == 1)
        assert app.pending.retry(app.pending.list()[0].id).success
        assert eventually(lambda: [each.arguments for each in app.pending.list()] == [{"to": "cy"}])
        assert sent() == ["ann"]
        assert_sound(app)


def test_the_command_says_what_it_gave_up_and_records_who_did(cli):
    with Legate() as app:
        scripted(app, ["Hello."])[0].ask("Hi.", session_id="gone")
    pay_after_a_backup()
    with Legate() as app:
        app.sessions.delete("gone")
        position = app._ctx.log.position()
    outcome = cli("db", "restore", "monday.db", "--reason", "The disk broke.", "--json")
    done = outcome.json
    assert outcome.err == ""
    assert (done["lost"], done["held"]) == (position - done["events"], 1)
    assert done["erased_since"] == ["gone"]
    (accepted,) = cli("audit", "log", "--action", "store.loss_accepted", "--json").json
    assert accepted["detail"] == "The disk broke."
    assert cli("audit", "verify").err == ""
    assert "Held after a restore" in cli("pending", "list").out
    assert "held" in cli("session", "show", "s").out

    cli("db", "restore", done["replaced"])
    assert [(row["id"], row["status"]) for row in cli("session", "list", "--json").json] == [
        ("s", "success")
    ]
    assert cli("audit", "verify").err == ""


def test_a_backup_can_be_restored_again_and_again():
    pay_after_a_backup()
    for _ in range(3):
        assert restore().held == 1
        with Legate() as app:
            _agent = clerk(app)
            app.pending.retry(app.pending.list()[0].id)
        with Legate() as app:
            assert (app.pending.list(), app.audit.verify().problems) == ([], [])


def another_stores(home):
    with Legate("sqlite:///other.db", master_key=os.environ.get("LEGATE_MASTER_KEY")) as other:
        other.tokens.create("someone", "admin")
        other.db.backup("monday.db")


def cut_to(size):
    return lambda home: os.truncate("monday.db", size)


def altered(statement):
    def alter(home):
        with closing(sqlite3.connect("monday.db")) as connection:
            connection.executescript(f"DROP TRIGGER stored_events_no_update; {statement}")

    return alter


def with_a_page_overwritten(home):
    with Path("monday.db").open("r+b") as file:
        file.seek(3 * 4096)
        file.write(b"\7" * 4096)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (another_stores, "monday.db is a backup of another store"),
        (cut_to(20_000), "monday.db is cut off: it has 20,000 of"),
        (cut_to(0), "monday.db is cut off: it has 0 bytes"),
        (lambda home: Path("monday.db").write_text("a note"), "it is not a SQLite file"),
        (lambda home: Path("monday.db").unlink(), "No such file"),
        (with_a_page_overwritten, "monday.db (is damaged|failed: .* malformed)"),
        (altered("DROP TABLE legate_version"), "no backup of a store"),
        (
            altered("UPDATE legate_version SET version_num = '9'"),
            "monday.db was written by a newer",
        ),
        (
            altered("UPDATE stored_events SET topic = 'plan.made' WHERE rowid = 5"),
            "does not verify",
        ),
        (altered("UPDATE master_key SET key_check = x'00'"), "master key .* does not open monday"),
    ],
)
def test_a_backup_that_will_not_do_is_refused_and_the_store_is_untouched(home, spoil, cause):
    pay_after_a_backup()
    spoil(home)
    before = sorted(home.iterdir()), read_every_file(home)
    with pytest.raises(LegateError, match=cause):
        restore()
    assert (sorted(home.iterdir()), read_every_file(home)) == before
    with Legate() as app:
        assert app.sessions.get("s").status == "success"


def test_a_store_that_is_in_use_is_not_replaced(app):
    pay_after_a_backup()
    app.sessions.list()
    with pytest.raises(ConflictError, match="is in use; stop every process"):
        restore()
    assert app.sessions.get("s").status == "success"


@pytest.mark.sqlite
@pytest.mark.parametrize("left", [None, b"", b"not a database at all" * 500])
def test_a_store_that_is_gone_or_ruined_can_be_restored(home, left):
    pay_after_a_backup()
    (home / "legate.db").unlink()
    if left is not None:
        (home / "legate.db").write_bytes(left)
    if left == b"":
        with Legate() as app:
            assert app.sessions.list() == []
            assert "after its event 0" in app.audit.verify().problems[0].reason
    done = restore()
    assert (done.held, done.lost > 0) == (1, True)
    with Legate() as app:
        assert_sound(app)


@pytest.mark.sqlite
def test_a_store_that_was_begun_in_a_lost_ones_place_gives_way_to_its_backup(home):
    pay_after_a_backup()
    (home / "legate.db").unlink()
    with Legate() as app:
        assert clerk(app).ask("thanks").success
    done = restore()
    assert (done.held, done.erased_since) == (1, None)


@pytest.mark.sqlite
def test_another_stores_backup_is_refused_though_the_store_is_gone(home):
    os.environ["LEGATE_MASTER_KEY"] = "a key that two stores share"
    pay_after_a_backup()
    (home / "legate.db").unlink()
    another_stores(home)
    with pytest.raises(ConflictError, match="a backup of another store"):
        restore()


def test_a_restore_is_recorded_with_its_loss_where_there_is_no_watermark(home):
    pay_after_a_backup()
    next(home.glob("watermark-*")).unlink()
    lost = restore().lost
    with Legate() as app:
        (loss,) = app.audit.log(action="store.loss_noticed")
        assert f"it lacks {lost} events" in loss.detail
        assert [row.detail for row in app.audit.log(limit=1)] == ["restored from monday.db"]
        assert_sound(app)


def test_erasure_removes_what_a_killed_restore_left_and_names_what_a_whole_one_kept(home, caplog):
    pay_after_a_backup()
    kept = Path(restore().replaced).parent
    killed = """
        import os, legate
        from legate.store import backups
        backups.finish_backup = lambda draft: os._exit(9)
        legate.Legate().db.restore("monday.db")
    """
    run_python(killed, status=9)
    assert len(list(home.glob("*/backup.db"))) == 1
    with Legate() as app:
        app.sessions.delete("s")
    assert list(home.glob("*/backup.db")) == []
    assert f"no erasure reaches {kept}" in caplog.text


def by_sqlites_restore(store):
    with closing(sqlite3.connect("monday.db")) as backup, closing(sqlite3.connect(store)) as live:
        backup.backup(live)


@pytest.mark.sqlite
@pytest.mark.parametrize("put_back", [by_sqlites_restore, partial(shutil.copyfile, "monday.db")])
def test_a_process_that_has_the_store_open_while_it_is_put_back_makes_no_write(home, put_back):
    with Legate() as app:
        agent = clerk(app, safety="approve_writes")
        (approval,) = agent.ask("ann", session_id="s").pending
        app.db.backup("monday.db")
        app.pending.approve(approval.id)
        put_back(home / "legate.db")
        for attempt in (app._ctx.log.recorder.check_unchanged, partial(agent.ask, "bob")):
            with pytest.raises(StoreError, match="moved or replaced"):
                attempt()
    with Legate() as app:
        assert [each.kind for each in app.pending.list()] == ["approval", "restored"]
    assert sent() == ["ann"]


@pytest.mark.sqlite
def test_a_backup_that_is_copied_to_another_machine_holds_its_runs(home, tmp_path):
    pay_after_a_backup()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.copy("monday.db", elsewhere / "legate.db")
    shutil.copy(home / "master.key", elsewhere)
    for _ in range(2):
        with Legate(home=elsewhere) as app:
            assert [each.kind for each in app.pending.list()] == ["restored"]
            assert len(app.audit.log(action="store.rewound")) == 1
            assert_sound(app)


@pytest.mark.sqlite
def test_a_backup_that_is_copied_over_a_crashed_store_is_not_mixed_with_its_log(home):
    pay_after_a_backup()
    run_python("import os, legate; a = legate.Legate(); a.agents.save('b'); os._exit(9)", status=9)
    shutil.copy("monday.db", home / "legate.db")
    with Legate() as app:
        assert [each.kind for each in app.pending.list()] == ["restored"]
        assert [each.kind for each in app.audit.verify().problems] == ["store"]
    assert [file.stat().st_size > 0 for file in home.glob("replaced-*/legate.db-wal")] == [True]


@pytest.mark.sqlite
def test_a_lost_tail_is_told_at_each_opening_and_fails_verify_until_it_is_accepted(
    home, cli, refused
):
    with Legate() as app:
        agent, _ = scripted(app, [call("send", to="ann")], safety="approve_writes")
        agent.ask("Send.", session_id="waiting")
        position = app._ctx.log.position()
    crash = "import os, legate; a = legate.Legate(); a.agents.save('b'); os._exit(9)"
    run_python(crash, status=9)
    (home / "legate.db-wal").unlink()

    lacks = f"it lacks 1 event that it had acknowledged, after its event {position}"
    for _ in range(2):
        assert lacks in " ".join(cli("session", "list").err.split())
        assert lacks in cli("audit", "verify", "--json", status=1).json["problems"][0]["reason"]
    assert any(lacks in each["detail"] for each in cli("doctor", "--json", status=1).json["checks"])
    with Legate() as app:
        assert [each.kind for each in app.pending.list()] == ["approval", "restored"]
        with pytest.raises(IntegrityError, match="not signed"):
            app.audit.checkpoint()

    assert lacks in cli("audit", "accept-loss", "--reason", "Only an agent.", "--json").out
    assert cli("audit", "verify").err == ""
    assert "has lost nothing" in refused("audit", "accept-loss")
    trail = [(row["action"], row["detail"]) for row in cli("audit", "log", "--json").json]
    assert [each for each in trail if each[0].startswith("store.")] == [
        ("store.loss_accepted", "Only an agent."),
        ("store.loss_noticed", lacks),
        ("store.rewound", f"to event {position}"),
    ]


@pytest.mark.sqlite
@pytest.mark.parametrize("content", [b"", b"\0" * 128, b"0 99999 abc 00000000".ljust(128)])
def test_a_watermark_that_a_power_cut_tore_is_no_alarm(home, content):
    pay_after_a_backup()
    (home / "watermark-legate-db").write_bytes(content)
    with Legate() as app:
        assert_sound(app)


@pytest.mark.sqlite
def test_a_watermark_that_cannot_be_written_is_told_once_and_fails_no_command(home, caplog):
    (home / "watermark-legate-db").mkdir(parents=True)
    with Legate() as app:
        agent = clerk(app)
        assert [agent.ask(to).success for to in ("ann", "bob")] == [True, True]
    assert caplog.text.count("a loss of events may go unnoticed") == 1


@pytest.mark.sqlite
def test_the_watermark_costs_no_sync(app, monkeypatch):
    agent, _ = scripted(app, ["One.", "Two."])
    agent.ask("Hi.")
    syncs = []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, syncs.append)
    agent.ask("Hi.")
    assert len(syncs) == 1


def history(*events):
    found = StoreHistory()
    for event in events:
        found.evolve(event)
    return found


def test_a_machine_that_comes_late_adds_the_loss_it_knows_of_and_holds_nothing():
    rewound = StoreRewound(name="store", position=10, generation=1, restored=True)
    loss = LossNoticed(position=10, acknowledged=15)
    assert history(rewound).notice(40, False, [Missing(0, 15)]) == [loss]
    assert history(rewound, loss).notice(40, False, [Missing(0, 15), Missing(0, 12)]) == []
    assert history(rewound, loss).notice(40, False, [Missing(1, 50)]) == [
        StoreRewound(name="store", position=40, generation=2),
        LossNoticed(position=40, acknowledged=50),
    ]


def test_what_was_erased_or_revoked_since_stays_so(home, cli):
    with Legate() as app:
        agent = scripted(app, ["A zebra.", "Hello."])[0]
        agent.ask("Hi.", session_id="gone", user_id="ann", state={"user:pet": "okapi"})
        agent.ask("Hi.", session_id="kept")
        tokens = {name: app.tokens.create(name, "admin").token for name in ("kept", "old", "again")}
        for name in ("kept", "rotated", "deleted"):
            app.auth.create_credential(name, "api_key", api_key=f"the key of {name}")
        assert [row.id for row in app.sessions.list(q="zebra")] == ["gone"]
        app.db.backup("monday.db")
        app.sessions.delete(user_id="ann")
        app.tokens.revoke("old")
        app.tokens.revoke("again")
        app.tokens.create("again", "admin")
        app.auth.rotate_credential("rotated", api_key="another key")
        app.auth.delete_credential("deleted")
    for _ in range(2):
        said = cli("db", "restore", "monday.db")
        assert "stay erased: gone\n" in said.out
        assert "stay revoked: again, old\n" in said.out
        assert "again: deleted, rotated" in " ".join(said.err.split())
    for folder in home.glob("replaced-*"):
        shutil.rmtree(folder)
    assert b"zebra" not in read_every_file(home)
    with Legate() as app:
        assert [row.id for row in app.sessions.list()] == ["kept"]
        assert not app.sessions.delete(user_id="ann", dry_run=True).user_state
        assert [name for name, token in tokens.items() if app.tokens.holder(token)] == ["kept"]
        names = [each.name for each in app.auth.credentials()]
        assert [name for name in names if app.auth.test_credential(name)] == ["kept"]
        app.auth.rotate_credential("rotated", api_key="another key")
        assert app.auth.test_credential("rotated").ok
        assert_sound(app)


def cut_off_after_a_backup():
    os.environ["HOOK_SECRET"] = "a signing secret"
    with Legate() as app:
        app.auth.create_credential("shop", "api_key", api_key="the shop's own key")
        app.auth.create_scheme("header", "api_key")
        for name in ("kept", "gone", "back"):
            Path(name).mkdir()
            app.resources.add(name, "directory", name)
            app.agents.save(name, type="tool", tools=["echo"])
            url = f"http://127.0.0.1:1/{name}"
            app.subscriptions.add(name, url, ["run.finished"], "ENV:HOOK_SECRET")
            app.auth.create_mapping(url, "shop")
        app.db.backup("monday.db")
        app.subscriptions.remove("gone")
        app.resources.remove("gone")
        app.auth.delete_scheme("header")
        for _ in ("gone", "back"):
            app.auth.delete_mapping(1)
        app.auth.create_mapping(url, "shop")
        app.agents.delete("gone")
        app.agents.stop("kept")
        app.agents.stop("back")
        app.agents.start("back")


@pytest.mark.slow
def test_what_was_removed_or_stopped_since_stays_so(cli):
    cut_off_after_a_backup()
    for _ in range(2):
        said = " ".join(cli("db", "restore", "monday.db").out.split())
        assert said.endswith(
            "These stay removed: mapping http://127.0.0.1:1/gone of shop, scheme header, "
            "subscription gone, resource gone, agent gone These agents stay stopped: kept"
        )
    with Legate() as app:
        for each in (app.subscriptions, app.resources, app.agents):
            assert [row.name for row in each.list()] == ["back", "kept"]
        assert [each.pattern[-4:] for each in app.auth.mappings()] == ["kept", "back"]
        assert app.audit.verify().ok


@pytest.mark.slow
def test_a_removal_that_is_damaged_is_told_of_and_stops_no_restore(home, caplog):
    cut_off_after_a_backup()
    with closing(sqlite3.connect(home / "legate.db")) as connection:
        connection.executescript(
            "DROP TRIGGER stored_events_no_update; "
            "UPDATE stored_events SET state = zeroblob(200) WHERE topic = 'mapping.deleted'"
        )
    assert "subscription gone" in restore().removed_since
    assert "a later mapping.deleted is damaged" in caplog.text
