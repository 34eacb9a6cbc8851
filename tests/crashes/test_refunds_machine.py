"""Two customers, a stubborn model and a changing agent, in any order of what can happen."""

import os
from collections import Counter
from contextlib import closing, suppress
from itertools import count
from random import Random

import pytest

from legate import ConfigurationError, ConflictError, Legate
from tests.crashes.refunds import DEFINITIONS, agent_for
from tests.crashes.victims import died, notes, start

pytestmark = pytest.mark.slow

USERS = ("ann", "bob")
KINDS = ("small", "big", "hung", "big hung")
WARNINGS = ("could repeat it", "would repeat it", "may be the same")
WEIGHTS = {
    "order": 3,
    "thank": 4,
    "write_as_another": 1,
    "close_a_stream": 2,
    "run_out_of_time": 1,
    "crash_in_a_run": 1,
    "crash_in_a_resume": 1,
    "change_the_definition": 2,
    "drop_an_agent": 2,
    "resume": 2,
    "decide": 7,
    "cancel": 1,
}


def ask(user, definition, text):
    agent_for(Legate(), user, definition).ask(text, session_id=user, user_id=user)


def resume(user, definition):
    with suppress(ConfigurationError):
        agent_for(Legate(), user, definition).resume(user)


class Refunds:
    """A state machine whose steps each concern one customer, whose session has their name."""

    def __init__(self, app, random):
        self.app, self.pick = app, random.choice
        self.definition, self.agents, self.numbers = "first", {}, count()
        self.seen, self.ended = set(), set()
        self.repeats_allowed, self.approved = Counter(), {}

    @property
    def payments(self):
        return Counter(order for _, order, _, _ in notes("payments"))

    def agent(self, user):
        if user not in self.agents:
            self.agents[user] = agent_for(self.app, user, self.definition)
        return self.agents[user]

    def inbox(self, user):
        return self.app.pending.list(session_id=user)

    def new_order(self, *kinds):
        return f"order {next(self.numbers)} {self.pick(kinds)}"

    def order(self, user):
        self.agent(user).ask(self.new_order(*KINDS), session_id=user, user_id=user)

    def thank(self, user):
        self.agent(user).ask("thanks", session_id=user, user_id=user)

    def write_as_another(self, user):
        sender = self.pick([None, *{*USERS} - {user}])
        with pytest.raises(ConflictError):
            self.agent(user).ask(self.new_order("small"), session_id=user, user_id=sender)

    def close_a_stream(self, user):
        order = self.new_order("slow", "big", "hung")
        at = self.pick(["run.started", "tool.requested", "pending.opened", "tool.finished"])
        with closing(self.agent(user).stream(order, session_id=user, user_id=user)) as stream:
            next((item for item in stream if getattr(item, "type", None) == at), None)

    def run_out_of_time(self, user):
        with agent_for(self.app, user, self.definition, timeout=0.05) as hasty:
            hasty.ask(self.new_order("slow", "hung"), session_id=user, user_id=user)

    def crash_in_a_run(self, user):
        fuse = self.pick(["leaving refund", self.pick(range(1, 12))])
        died(start(ask, user, self.definition, self.new_order(*KINDS), fuse=fuse))

    def crash_in_a_resume(self, user):
        self.decide(user, resume=False)
        fuse = self.pick(["leaving refund", self.pick(range(1, 8))])
        died(start(resume, user, self.definition, fuse=fuse))

    def change_the_definition(self, user, definition=None):
        self.definition = definition or self.pick(["first", self.pick(DEFINITIONS)])
        for each in USERS:
            self.drop_an_agent(each)
        self.agent(user).start()

    def drop_an_agent(self, user):
        if agent := self.agents.pop(user, None):
            agent.stop()

    def resume(self, user):
        with suppress(ConfigurationError):  # Today's definition bars the call.
            self.agent(user).resume(user)

    def decide(self, user, resume=None):
        if waiting := self.inbox(user):
            request, yes = self.pick(waiting), self.pick([True, True, False])
            resume = self.pick([True, True, False]) if resume is None else resume
            (self.say_yes if yes else self.say_no)(request, resume=resume)

    def say_yes(self, request, **options):
        pending, order = self.app.pending, request.arguments.get("order")
        if request.kind != "stalled":
            is_warned = any(warning in request.why for warning in WARNINGS)
            self.repeats_allowed[order] += is_warned or request.kind == "unknown_outcome"
            self.approved[request.id] = request.session_id, order
        (pending.approve if request.kind == "approval" else pending.retry)(request.id, **options)
        self.ended.add(request.id)

    def say_no(self, request, **options):
        """An unknown outcome is resolved with the truth."""
        pending, order = self.app.pending, request.arguments.get("order")
        if request.kind != "unknown_outcome":
            pending.deny(request.id, **options)
            self.approved.pop(request.id, None)
        elif self.payments[order]:
            result = f"paid {order} as '{request.arguments['words']}'"
            pending.resolve(request.id, result=result, **options)
        else:
            pending.resolve(request.id, error="nothing was paid", **options)
            self.approved = {id: call for id, call in self.approved.items() if call[1] != order}
        self.ended.add(request.id)

    def cancel(self, user):
        waiting = self.inbox(user)
        with suppress(ConflictError):  # There is nothing to cancel.
            self.app.sessions.cancel(user)
        self.ended |= {each.id for each in waiting if each.kind != "unknown_outcome"}
        self.approved = {id: call for id, call in self.approved.items() if call[0] != user}
        assert "approval" not in {each.kind for each in self.inbox(user)}

    def take(self, step, user):
        before = self.payments
        step(user)
        payments, waiting = self.payments, self.app.pending.list()
        assert self.definition not in ("read_only", "without") or payments == before
        assert all(times <= 1 + self.repeats_allowed[order] for order, times in payments.items())
        assert all(session == payee == user for session, _, payee, user in notes("payments"))
        assert self.seen - self.ended <= {each.id for each in waiting}
        self.seen |= {each.id for each in waiting if each.kind != "stalled"}

    def clear_the_inbox(self, user):
        self.resume(user)
        for request in self.inbox(user)[:1]:
            self.say_no(request, resume=False)


@pytest.mark.parametrize("seed", range(int(os.getenv("REFUND_SEEDS", "12"))))
def test_no_write_runs_twice_or_for_another_user_and_no_request_vanishes(app, seed):
    machine = Refunds(app, random := Random(seed))
    for user in USERS:
        machine.take(machine.order, user)
    for step in random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=30):
        print(step, user := random.choice(USERS), machine.definition)
        machine.take(getattr(machine, step), user)

    waiting = app.pending.list()
    app.db.rebuild_projections()
    assert app.pending.list() == waiting

    machine.change_the_definition("ann", "first")
    for user in USERS:
        for _ in range(60):
            machine.take(machine.clear_the_inbox, user)
            if app.sessions.get(user).status != "suspended" and not machine.inbox(user):
                break
    assert app.pending.list() == []
    assert {order for _, order in machine.approved.values()} <= set(machine.payments)
    assert (app.sessions.replay().divergences, app.audit.verify().problems) == ([], [])
