"""What the application's methods take as an id, and refuse as an argument."""

import pytest

from legate import Agent, ConfigurationError, NotFoundError
from legate.testing import ScriptedModel
from tests.kit import scripted

CHANGES = [("delete",), ("cancel",), ("resume",), ("set_state", {"a": 1})]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["ticket-12", "a-long-ticket-12", "deadbeef12"])
def test_a_prefix_of_a_chosen_id_changes_nothing(app, change, name):
    scripted(app, ["Hi."])[0].ask("go", session_id=name)
    with pytest.raises(NotFoundError, match="whole id"):
        getattr(app.sessions, change[0])(name[:-1], *change[1:])
    assert app.sessions.state(name[:-1]) == {}


def test_eight_characters_of_a_generated_id_will_do(app):
    name = scripted(app, ["Hi."])[0].ask("go").session_id
    with pytest.raises(NotFoundError):
        app.sessions.delete(name[:7])
    assert app.sessions.set_state("last", {"a": 1}) == {"a": 1}
    assert app.sessions.delete(name[:8]).erased == [name]


@pytest.mark.parametrize("name", ["last", "  "])
def test_a_session_cannot_have_a_name_that_misleads(app, name):
    agent, _ = scripted(app, ["Hi."])
    with pytest.raises(ConfigurationError, match="cannot be"):
        agent.ask("go", session_id=name)
    with pytest.raises(ConfigurationError, match="cannot be"):
        app.sessions.fork(agent.ask("go").session_id, 1, new_id=name)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda app: app.sessions.list(since="2026-01-01"), "since must be datetime, not str"),
        (lambda app: app.usage(until="2026-01-01"), "until must be datetime, not str"),
        (lambda app: app.sessions.delete(older_than="30d"), "older_than must be timedelta"),
        (lambda app: app.sessions.fork("s", "3"), "at must be int, not str"),
        (lambda app: app.sessions.replay(["s"]), "each of sessions must be str or PathLike"),
        (lambda app: app.sessions.get(42), "session_id must be str, not int"),
        (lambda app: app.sessions.list(limit="5"), "limit must be int"),
        (lambda app: app.sessions.state("s", at="3"), "at must be int"),
        (lambda app: app.agents.rollback("a", "1"), "version must be int"),
        (lambda app: app.audit.log(limit="5"), "limit must be int"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(app, misuse, message):
    with pytest.raises(ConfigurationError, match=message):
        misuse(app)


def test_a_file_to_replay_is_a_path(app):
    with pytest.raises(NotFoundError, match=r"give a file as Path\('s.json'\)"):
        app.sessions.replay("s.json")


def test_a_script_may_be_one_reply(app):
    assert Agent("a", model=ScriptedModel("Hello"), app=app).ask("Hi").answer == "Hello"
