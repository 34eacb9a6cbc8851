import os
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack, chdir
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from legate import Legate
from tests.crashes import job
from tests.crashes.victims import died, notes, start

pytestmark = pytest.mark.slow

strategies = st.sampled_from(["plan", "react"])
names = st.sampled_from(["one", "two"])
picks = st.integers(0, 999)


def ask(strategy, session_id, text):
    job.clerk(Legate(), strategy).ask(text, session_id=session_id, on_event=job.acknowledge)


def approve(request_id):
    app = Legate()
    _alive = [job.clerk(app, strategy) for strategy in ("plan", "react")]
    app.pending.approve(request_id, on_event=job.acknowledge)


class Operations(RuleBasedStateMachine):
    """Whatever happens in whatever order, a write is repeated only where a person said so."""

    def __init__(self):
        super().__init__()
        self.exits = ExitStack()
        folder = self.exits.enter_context(tempfile.TemporaryDirectory())
        self.exits.enter_context(chdir(folder))
        os.environ["LEGATE_HOME"] = folder
        self.app = self.exits.enter_context(Legate())
        self.agents = {strategy: job.clerk(self.app, strategy) for strategy in ("plan", "react")}
        self.numbers = count()
        self.ids = {}
        self.retries = Counter()

    def teardown(self):
        with self.exits:
            for row in self.app.sessions.list():
                assert self.agents["react"].ask(self.new_job(), session_id=row.id).pending
            assert self.app.sessions.replay().divergences == []
            assert self.app.audit.verify().problems == []

    def new_job(self):
        return f"job {next(self.numbers)}"

    def id_of(self, name):
        return self.ids.setdefault(name, f"private-{next(self.numbers):03}")

    def pick(self, number, *statuses):
        rows = [row for row in self.app.sessions.list() if not statuses or row.status in statuses]
        return rows[number % len(rows)] if rows else None

    @rule(strategy=strategies, name=names)
    def ask(self, strategy, name):
        result = self.agents[strategy].ask(
            self.new_job(), session_id=self.id_of(name), on_event=job.acknowledge
        )
        assert result.status == "suspended"

    @rule(
        strategy=strategies,
        name=names,
        fuse=st.just("leaving mail") | st.integers(1, 25),
        now=st.booleans(),
    )
    def crash_in_a_run(self, strategy, name, fuse, now):
        died(start(ask, strategy, self.id_of(name), self.new_job(), fuse=fuse))
        if now:
            self.resume(0)

    @rule(number=picks, fuse=st.integers(1, 10))
    def crash_in_a_decision(self, number, fuse):
        if waiting := [each for each in self.app.pending.list() if each.kind == "approval"]:
            died(start(approve, waiting[number % len(waiting)].id, fuse=fuse))

    @rule(number=picks)
    def resume(self, number):
        if row := self.pick(number, "interrupted", "suspended"):
            result = self.app.sessions.resume(row.id, on_event=job.acknowledge)
            assert result.success or result.pending

    @precondition(lambda self: self.app.pending.list())
    @rule(number=picks, yes=st.booleans())
    def decide(self, number, yes):
        pending = self.app.pending
        request = pending.list()[number % len(pending.list())]
        if request.kind == "approval":
            (pending.approve if yes else pending.deny)(request.id)
        elif yes:
            self.retries[request.session_id, *request.arguments.values()] += 1
            pending.retry(request.id)
        else:
            pending.resolve(request.id, result="done")
        assert request not in pending.list()

    @rule(number=picks)
    def cancel(self, number):
        if row := self.pick(number, "interrupted", "suspended"):
            assert self.app.sessions.cancel(row.id).status == "cancelled"
            assert self.app.pending.list(session_id=row.id) == []

    @rule(number=picks, at=picks, name=names)
    def fork(self, number, at, name):
        if row := self.pick(number):
            before = len(notes("effects"))
            self.ids[name] = f"private-{next(self.numbers):03}"
            self.app.sessions.fork(row.id, at % row.events + 1, new_id=self.ids[name])
            assert not {what for _, _, what, _ in notes("effects")[before:]} - {"price", "stock"}

    @rule(number=picks)
    def delete(self, number):
        if row := self.pick(number):
            erasure = self.app.sessions.delete(row.id)
            self.ids = {name: id for name, id in self.ids.items() if id != row.id}
            # In another process, as closing one of the store's files here would drop its locks.
            found = subprocess.run(["grep", "-q", row.id, *Path().glob("legate.db*")])
            assert erasure.copies or found.returncode == 1

    @invariant()
    def no_write_is_repeated_unasked(self):
        made = Counter(line[:3] for line in notes("effects") if line[2] in job.WRITES)
        assert all(times <= 1 + self.retries[write] for write, times in made.items())

    @invariant()
    def what_was_acknowledged_is_kept_and_each_ended_call_has_one_outcome(self):
        for row in self.app.sessions.list():
            events = self.app.sessions.events(row.id)
            job.assert_kept(events)
            ended = {event.run_id for event in events if event.type == "run.finished"}
            calls = [
                (event.type, event.run_id, *event.path, event.data["ordinal"])
                for event in events
                if event.run_id in ended and event.type in ("tool.requested", "tool.finished")
            ]
            outcomes = Counter(tuple(at) for kind, *at in calls if kind == "tool.finished")
            assert all(outcomes[tuple(at)] == 1 for _, *at in calls)


TestOperations = Operations.TestCase
TestOperations.settings = settings(max_examples=12, stateful_step_count=14, phases=[Phase.generate])
