import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from legate import ConfigurationError, Legate, StoreError
from legate.testing import call
from tests.kit import assert_sound, run_python, scripted

NEW = "a new and long enough key"


@pytest.fixture
def old(app, home):
    """The key of a store that has one of every kind of stream."""
    app.auth.create_credential("shop", "api_key", api_key="the shop's own key")
    agent, _ = scripted(app, [call("add", a=1, b=2), "3"], budget={"day_steps": 9})
    agent.ask("go", session_id="s", user_id="ada", state={"user:a": 1, "app:b": 2})
    app.sessions.export("s")
    return (home / "master.key").read_text()


def assert_opens(**key):
    with Legate(**key) as app:
        assert app.sessions.state("s") == {"user:a": 1, "app:b": 2}
        assert scripted(app, ["the shop's own key"])[0].ask("go").answer == "[secret]"
        assert_sound(app)


def test_everything_opens_with_the_new_key_and_nothing_with_the_old(cli, app, home, old):
    cli("audit", "checkpoint", "-o", "before.json")
    with closing(sqlite3.connect(home / "legate.db")) as connection:
        wrapped = [key for (key,) in connection.execute("SELECT wrapped_key FROM streams")]
    assert cli("db", "rotate-key", "--force", "--json").json["streams"] == len(wrapped)
    files = b"".join(file.read_bytes() for file in home.glob("legate.db*"))
    assert not any(key in files for key in wrapped)
    assert_opens()
    cli("audit", "verify", "--checkpoint", "before.json")
    assert len(cli("audit", "log", "--action", "master_key.rotated", "--json").json) == 1
    with pytest.raises(ConfigurationError, match="is not the key of the store"):
        Legate(master_key=old).sessions.list()


def test_a_process_with_the_old_key_is_told_so_and_spoils_nothing(cli, app, old):
    agent, _ = scripted(app, ["hello"])
    agent.start()
    cli("db", "rotate-key", "--force")
    for command in (lambda: agent.ask("go"), app.sessions.list, app.audit.verify):
        with pytest.raises(StoreError, match="has been rotated"):
            command()
    assert_opens()


def test_a_key_from_the_environment_is_replaced_by_another(cli, refused, home, old):
    os.environ["LEGATE_MASTER_KEY"] = old
    assert "put the new one in LEGATE_NEW_MASTER_KEY" in refused("db", "rotate-key", "--force")
    os.environ["LEGATE_NEW_MASTER_KEY"] = "short"
    assert "16 characters or more" in refused("db", "rotate-key", "--force")
    os.environ["LEGATE_NEW_MASTER_KEY"] = NEW
    cli("db", "rotate-key", "--force")
    assert_opens(master_key=NEW)
    assert not list(home.glob("master.key.*"))


@pytest.mark.slow
def test_the_old_key_is_kept_and_restores_an_earlier_backup(cli, refused, app, home, old):
    app.db.backup("monday.db")
    app.close()
    kept = Path(cli("db", "rotate-key", "--force", "--json").json["old_key_file"])
    assert "delete it once no backup needs it" in " ".join(
        cli("db", "rotate-key", "--force").err.split()
    )
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == (old, 0o600)
    assert "is the store's master key" in refused("db", "backup", kept, "--force")
    assert "is Legate's own" in refused(
        "resource", "add", "k", "--type", "file", "--location", kept
    )
    assert f"set to what {kept} holds" in refused("db", "restore", "monday.db")
    os.environ["LEGATE_MASTER_KEY"] = old
    cli("db", "restore", "monday.db")
    os.environ["LEGATE_NEW_MASTER_KEY"] = (home / "master.key").read_text()
    cli("db", "rotate-key", "--force")
    del os.environ["LEGATE_MASTER_KEY"]
    assert_opens()


@pytest.mark.parametrize("dying_in", ["legate.store.keys.MasterKey.wrap", "pathlib.Path.replace"])
def test_a_rotation_that_is_killed_leaves_the_store_on_one_key(home, old, dying_in):
    code = f"""
        import os, pkgutil
        from legate.cli import run
        owner, _, name = {dying_in!r}.rpartition(".")
        owner = pkgutil.resolve_name(owner)
        real = getattr(owner, name)

        def dying(self, target, *rest):
            is_early = "master.key." in str(target)
            return real(self, target) if is_early else os.kill(os.getpid(), 9)

        setattr(owner, name, dying)
        run(["db", "rotate-key", "--force"])
    """
    run_python(code, status=-signal.SIGKILL)
    assert_opens()
    assert ((home / "master.key").read_text() == old) == dying_in.endswith("wrap")
    assert old in [file.read_text() for file in home.glob("master.key*")]
    assert not (home / "master.key.next").exists()
