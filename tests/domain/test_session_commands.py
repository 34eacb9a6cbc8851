from datetime import UTC, datetime, timedelta

import pytest

from legate.domain.agent.definition import Definition
from legate.domain.errors import ConflictError, InvalidPrefixError, NotFoundError
from legate.domain.session import commands, decisions, lifecycle
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.lifecycle import Close, Refuse, Resume, Start
from legate.domain.session.requests import Parent, RunRequest
from legate.domain.session.state import Change
from tests.domain.deciding import given

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TEAM = Blueprint(definition=Definition(name="clerk"), version=1, model="m", native_tools=True)
HOSTED = TEAM.but(host="plan 7")
OPENED = e.SessionStarted(name="s", app_name="shop", agent="clerk", user_id="ann")
SUSPENDED = e.RunSuspended(run_id="r1", active_ms=5)
FINISHED = e.RunFinished(run_id="r1", status="success")
HELD = e.RunHeld(run_id="r1", id="h1", agent="clerk", input="hi")
AT = {"run_id": "r1", "path": (), "ordinal": 1}
ASKED = e.PendingOpened(**AT, id="p1", kind="approval", tool="pay", arguments={}, why="it pays")


def stored(team=TEAM):
    return e.ContentStored(digest=team.digest, value=team.value)


def started(run_id="r1", team=TEAM, **more):
    made_of = {"agent": "clerk", "agent_version": 1, "blueprint": team.digest, "behaviour": 1}
    return e.RunStarted(run_id=run_id, input="hi", **made_of, **more)


def queued(run_id, **more):
    return e.RunQueued(run_id=run_id, agent="clerk", input="hi", by="api", **more)


def request(run_id="r2", **more):
    return RunRequest("hi", "s", run_id, **more)


def running(*later, team=TEAM):
    return given(Session(), OPENED, stored(team), started(team=team), *later)


def test_a_first_message_opens_the_session_and_leaves_shared_keys_to_the_run():
    asked = request("r1", user_id="ann", state={"own": 1, "user:name": "Ann"})
    given(Session()).when(commands.start, asked, TEAM, "shop", 1).then(
        OPENED.model_copy(update={"state": {"own": 1}}),
        stored(),
        started(changes=(Change(op="set", key="user:name", value="Ann"),)),
    )


def test_a_linked_session_belongs_to_its_parents_application():
    asked = request("r1", user_id="ann", parent=Parent("stream", "shop", isolated=True))
    linked = OPENED.model_copy(update={"parent": "stream", "isolated": True})
    given(Session()).when(commands.start, asked, TEAM, "other", 1).then(linked, stored(), started())


def test_a_run_starts_only_once_the_last_has_finished():
    start = commands.start, request(), TEAM, "shop", 1
    running().when(*start).refuses(ConflictError, "has an unfinished run")
    running(FINISHED).when(*start).then(started("r2"))
    running(queued("r2"), FINISHED).when(*start).then(started("r2", queued=True))


@pytest.mark.parametrize(
    ("session", "asked", "app_name", "reason"),
    [
        (running(), request(user_id="bob"), "shop", "not a session of 'bob'"),
        (running(), request(), "bank", "belongs to the application 'shop'"),
        (running(team=HOSTED), request(), "shop", "is plan 7's, and takes no messages"),
        (given(Session(), OPENED.model_copy(update={"parent": "p"})), request(), "shop", "a task"),
    ],
)
def test_who_may_not_send_a_message(session, asked, app_name, reason):
    enqueue = commands.enqueue, asked, TEAM, app_name, "api", False
    session.when(*enqueue).refuses(ConflictError, reason)


def test_a_held_session_starts_no_run_and_keeps_a_queued_message_waiting():
    with pytest.raises(ConflictError, match="until request h1 is decided"):
        commands.check_not_held(running(HELD).aggregate)
    assert lifecycle.next_in_queue(running(HELD, queued("r2")).aggregate, True, {}) is None


def test_a_guest_has_no_user_state():
    asked = request(state={"user:name": "Ann"})
    given(Session()).when(commands.enqueue, asked, TEAM, "shop", "api", False).refuses(
        InvalidPrefixError, "user_id"
    )


def test_a_message_to_a_suspended_session_ends_its_wait():
    running(SUSPENDED).when(commands.enqueue, request(), TEAM, "shop", "api", True).then(
        queued("r2", ends_wait=True)
    )


def test_a_message_is_withdrawn_once_and_only_while_it_is_queued():
    cancelled = e.CancelRequested(run_id="r2")
    running(queued("r2")).when(commands.withdraw, "r2").then(cancelled)
    running(queued("r2"), cancelled).when(commands.withdraw, "r2").then()
    running().when(commands.withdraw, "r1").then()


def test_only_a_queued_message_is_refused():
    refused = e.RunRefused(run_id="r2", agent="clerk", error="stopped")
    running(queued("r2")).when(commands.refuse, "r2", "stopped").then(refused)
    running(queued("r2"), refused).when(commands.refuse, "r2", "stopped").then()


def test_each_resume_has_the_next_epoch_and_time_adds_up():
    resumed = e.RunResumed(run_id="r1", epoch=2)
    running(SUSPENDED).when(commands.resume).then(resumed)
    running(SUSPENDED, resumed).when(commands.resume).then(e.RunResumed(run_id="r1", epoch=3))
    running(SUSPENDED, resumed).when(commands.suspend, 7).then(
        e.RunSuspended(run_id="r1", active_ms=12)
    )


def test_a_cancel_needs_the_open_run():
    running().when(commands.cancel).then(e.CancelRequested(run_id="r1"))
    running().when(commands.cancel, "r0").refuses(ConflictError, "no unfinished run")
    running(FINISHED).when(commands.cancel).refuses(ConflictError, "no unfinished run")


def test_a_request_is_decided_once_in_a_fitting_way_and_in_time():
    approve = decisions.decide, "p1", "approved", {"reason": "fine"}, NOW
    approved = e.PendingDecided(**AT, id="p1", decision="approved", reason="fine")
    running(ASKED).when(*approve).then(approved)
    running(ASKED, approved).when(*approve).refuses(decisions.RequestClosed, "p1 is closed")
    running(ASKED, FINISHED).when(*approve).refuses(decisions.RequestClosed, "p1 is closed")
    running(ASKED).when(decisions.decide, "p1", "retried", {}, NOW).refuses(
        ConflictError, "approve or deny it"
    )
    expired = ASKED.model_copy(update={"expires_at": NOW - timedelta(seconds=1)})
    running(expired).when(*approve).refuses(ConflictError, "expired at 2029-12-31")


def test_a_restore_holds_all_that_is_unfinished_and_a_denial_cancels():
    ids = iter(["h1", "h2"])
    running(queued("r2")).when(commands.hold, lambda: next(ids)).then(
        e.RunSuspended(run_id="r1", active_ms=0),
        HELD,
        e.RunHeld(run_id="r2", id="h2", agent="clerk", input="hi"),
    )
    running(SUSPENDED, HELD).when(commands.hold, lambda: "again").then()
    running(SUSPENDED, HELD).when(decisions.decide, "h1", "denied", {"reason": ""}, NOW).then(
        e.RunReleased(run_id="r1", id="h1", decision="denied"), e.CancelRequested(run_id="r1")
    )


def test_state_can_be_set_during_a_run_but_not_after_an_erasure():
    changes = (Change(op="set", key="colour", value="red"),)
    running().when(commands.set_state, changes).then(e.StateChanged(changes=changes))
    given(Session()).when(commands.set_state, changes).refuses(NotFoundError, "erased")


@pytest.mark.parametrize(
    ("session", "blocked", "action"),
    [
        (running(queued("r2")), False, Resume()),
        (running(queued("r2"), FINISHED), False, Start(request())),
        (running(queued("r2")), True, Start(request())),
        (running(queued("r2"), SUSPENDED), True, None),
        (running(queued("r2"), SUSPENDED, queued("r3", ends_wait=True)), True, Start(request())),
        (running(SUSPENDED, HELD, queued("r2", ends_wait=True)), True, None),
        (running(FINISHED, queued("broken")), False, Refuse("broken", "no such tool")),
        (
            running(SUSPENDED, queued("r2"), queued("r3"), e.CancelRequested(run_id="r3")),
            True,
            Refuse("r3", commands.WITHDRAWN),
        ),
        (running(team=HOSTED), False, None),
        (
            running(queued("r2"), team=HOSTED),
            False,
            Refuse("r2", "session 's' is plan 7's, and takes no messages"),
        ),
    ],
)
def test_what_a_queue_does_next(session, blocked, action):
    assert lifecycle.next_in_queue(session.aggregate, blocked, {"broken": "no such tool"}) == action


def test_a_session_of_one_run_never_starts_a_second():
    def action(scenario, blocked=False, blueprint=None):
        return lifecycle.next_in_single_run(scenario.aggregate, blocked, request(), blueprint)

    assert action(given(Session())) == Start(request())
    assert action(running(), blueprint=TEAM.digest) == Resume()
    assert action(running(), blueprint="another") == Close("interrupted")
    assert action(running(SUSPENDED), blocked=True) is action(running(FINISHED)) is None


def test_a_resume_is_of_the_run_and_the_agent_that_were_meant():
    assert lifecycle.next_on_resume(running().aggregate, False, "r1", "clerk") == Resume()
    assert lifecycle.next_on_resume(running(FINISHED).aggregate, False) is None
    running().when(lifecycle.next_on_resume, False, "r0").refuses(ConflictError, "another run")
    running().when(lifecycle.next_on_resume, False, None, "x").refuses(ConflictError, "'clerk'")


def test_why_a_new_message_ends_the_open_run():
    reasons = [
        lifecycle.stop_reason(session.aggregate, asked)
        for session, asked in [
            (running(), request()),
            (running(SUSPENDED), request()),
            (running(), request(replaces=True)),
            (running(FINISHED), request()),
        ]
    ]
    assert reasons == ["interrupted", "superseded", "replaced", None]
