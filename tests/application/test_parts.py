"""The methods of `Legate` that its own interfaces are built on."""

import pytest

from legate import Agent, NotFoundError, tool
from legate.testing import ScriptedModel, call


@tool(effect="write", approval=True)
def pay(amount: int) -> str:
    """Pay an amount."""
    return f"paid {amount}"


def test_the_store_is_made_by_an_upgrade_and_not_by_a_look(app):
    assert [check.ok for check in app.diagnose() if check.name == "store"] == [True]
    assert app.db.status().state == "missing"
    assert app.db.upgrade().state == "current"


def test_a_session_is_found_browsed_and_verified(app):
    with Agent("clerk", model=ScriptedModel(["Filed."]), app=app) as agent:
        session_id = agent.ask("File it.").session_id
    assert app.sessions.full_id("last") == app.sessions.full_id(session_id[:3]) == session_id
    with pytest.raises(NotFoundError):
        app.sessions.full_id(session_id[:3], to_change=True)
    browser = app.sessions.browse("last")
    assert browser.ending_at(browser.at).turns[-1].started.input == "File it."
    verified = app.audit.verify_session(browser.session)
    assert (verified.ok, verified.events) == (True, browser.at)
    rebuilt = app.db.rebuild_projections()
    assert (rebuilt.lag, rebuilt.rows["sessions"]) == (0, 1)


def test_a_decided_run_is_resumed_later(app):
    model = ScriptedModel([call("pay", amount=5), "Done."])
    with Agent("payer", tools=[pay], model=model, planning_strategy="react", app=app) as agent:
        (request,) = agent.ask("Pay.").pending
        assert app.pending.count() == 1
        decided = app.pending.approve(request.id, resume=False)
        assert (decided.status, app.pending.count()) == ("suspended", 0)
        assert app.pending.resume(decided).answer == "Done."
