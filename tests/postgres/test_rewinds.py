"""A server that is restored or fails over. `tests/store/test_restoring.py` has `db restore`."""

import os
import shutil
from contextlib import contextmanager, nullcontext

import pytest

from legate import Legate, StoreError
from legate.testing import call
from tests.api.serving import eventually, ok
from tests.kit import assert_sound, scripted, sent, sql
from tests.postgres.cluster import Cluster
from tests.postgres.fleet import Fleet, submit

pytestmark = pytest.mark.postgres


@pytest.fixture
def cluster(home):
    with Cluster(durable=False) as cluster:
        os.environ.update(cluster.new_store())
        yield cluster


@contextmanager
def by_dump(cluster):
    name = os.environ["LEGATE_DATABASE_URL"].rpartition("/")[2]
    cluster.client("pg_dump", "--format=custom", "--file", cluster.folder / "dump", name)
    yield
    cluster.client("pg_restore", "--clean", "--dbname", name, cluster.folder / "dump")


@contextmanager
def by_failover(cluster):
    """To a replica that had stopped following."""
    cluster.client("pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", cluster.folder / "copy")
    yield
    cluster.start_from(cluster.folder / "copy", promote=True)


@contextmanager
def by_snapshot(cluster):
    """Of its disk, which leaves the server no sign of it."""
    cluster.client("pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", cluster.folder / "copy")
    yield
    cluster.start_from(cluster.folder / "copy", promote=False)


def decided_and_unpaid(app):
    agent, _ = scripted(app, [call("send", to="ann"), "Sent.", "Hello."], safety="approve_writes")
    app.pending.approve(agent.ask("Send.", session_id="s").pending[0].id, resume=False)
    return agent


@pytest.mark.parametrize("going_back", [by_dump, by_failover, by_snapshot])
def test_a_server_that_went_back_holds_its_runs_and_shuts_out_those_who_knew_more(
    cluster, going_back
):
    with Legate() as before:
        agent = decided_and_unpaid(before)
        with going_back(cluster):
            assert agent.resume("s").success
        with pytest.raises(StoreError, match="restored or failed over while this process had it"):
            agent.ask("Hi.", session_id="s")
    with Legate() as app:
        (hold,) = scripted(app, [], safety="approve_writes")[0].resume("s").pending
        assert (hold.kind, sent()) == ("restored", ["ann"])
        (problem,) = app.audit.verify().problems
        assert "it lacks 6 events that it had acknowledged" in problem.reason
        app.audit.accept_loss()
        assert_sound(app)


@pytest.mark.parametrize("going_back", [by_dump, by_failover, by_snapshot])
def test_a_process_that_was_idle_meanwhile_makes_no_write(cluster, going_back):
    with Legate() as idle, Legate() as busy:
        idle.sessions.list()
        agent = decided_and_unpaid(busy)
        with going_back(cluster):
            assert agent.resume("s").success
        with pytest.raises(StoreError, match="restored or failed over"):
            scripted(idle, ["Sent."], safety="approve_writes")[0].resume("s")
    assert sent() == ["ann"]


@pytest.mark.parametrize("going_back", [by_dump, by_failover])
def test_a_new_machine_holds_the_runs_and_an_old_one_adds_only_the_loss(cluster, going_back):
    url = os.environ["LEGATE_DATABASE_URL"]
    with Legate() as before:
        agent = decided_and_unpaid(before)
        with going_back(cluster):
            agent.resume("s")
    with Legate(url, home="new machine") as new:
        (hold,) = new.pending.list()
        assert_sound(new)
        new.pending.approve(hold.id, resume=False)
        with Legate() as old:
            assert old.pending.list() == []
        assert [each.kind for each in new.audit.verify().problems] == ["store"]


@pytest.mark.parametrize("restored", [False, True])
def test_an_upgrade_holds_the_runs_only_of_a_dump_that_was_restored(cluster, restored):
    with Legate() as app:
        decided_and_unpaid(app)
    shutil.rmtree(os.environ["LEGATE_HOME"])
    newer = "store_origin, run_statuses, agents, credentials, auth_schemes, url_mappings, plans"
    as_in_the_first_schema = f"DROP TABLE {newer}; DROP FUNCTION legate_origin"
    sql(None, "DROP TABLE attachments, timers; DROP FUNCTION legate_forget CASCADE")
    sql(None, "ALTER TABLE projection_checkpoint RENAME COLUMN projected TO position")
    sql(None, "ALTER TABLE pending DROP decision, DROP deferred, DROP is_live")
    sql(None, "ALTER TABLE pending DROP details")
    sql(None, f"{as_in_the_first_schema}; UPDATE legate_version SET version_num = '0001'")
    with by_dump(cluster) if restored else nullcontext():
        pass
    with Legate() as app:
        assert [each.kind for each in app.pending.list()] == ["restored"] * restored


def test_a_crash_of_the_server_holds_nothing(cluster):
    with Legate() as app:
        agent = decided_and_unpaid(app)
        cluster.stop("immediate")
        cluster.start()
        assert agent.resume("s").success
    with Legate() as app:
        assert app.audit.log(action="store.rewound") == []


def test_after_a_failover_processes_exit_and_their_successors_run_nothing(cluster, tmp_path):
    with Fleet(tmp_path, os.environ, lease_s=2) as fleet:
        api = fleet.server()
        for number in range(5):
            submit(api, f"m{number}")
        with by_failover(cluster):
            fleet.workers(1)
            assert eventually(lambda: len(fleet.sent()) == 5)
        assert [process.wait(60) for process in fleet.processes] == [1, 1]
        shutil.rmtree(os.environ["LEGATE_HOME"])

        api, _ = fleet.server(), fleet.workers(1)
        assert submit(api, "new", wait=True)["status"] == "success"
        holds = ok(api.get("/pending"))["items"]
        assert [each["arguments"]["input"] for each in holds] == [f"m{n}" for n in range(5)]
        assert len(fleet.sent()) == 6
        ok(api.post(f"/pending/{holds[0]['id']}/retry"))
        assert eventually(lambda: [to for to, _ in fleet.sent()[5:]] == ["new", "m0"])
