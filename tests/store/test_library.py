"""The recorder keeps `eventsourcing`'s contract, so the library's own parts work on a store."""

import pytest
from eventsourcing.application import LocalNotificationLog, Repository
from eventsourcing.persistence import EventStore, IntegrityError, StoredEvent
from eventsourcing.system import NotificationLogReader

from legate.domain.session.aggregate import Session
from legate.store.log import StreamMapper
from tests.kit import run_python, scripted


@pytest.fixture
def log(app):
    return app._ctx.log


def test_events_are_selected_by_range_and_a_taken_version_is_refused(log):
    recorder, before = log.recorder, log.position()
    rows = [StoredEvent("s", seq, f"t{seq % 2}", bytes([seq])) for seq in range(1, 6)]
    recorder.insert_events(rows)
    assert recorder.select_events("s") == rows
    assert recorder.select_events("s", gt=1, lte=4, desc=True, limit=2) == [rows[3], rows[2]]
    with pytest.raises(IntegrityError):
        recorder.insert_events([StoredEvent("new", 1, "t", b""), StoredEvent("s", 5, "t", b"")])
    assert recorder.max_notification_id() == before + 5
    odd = recorder.select_notifications(before + 1, 10, before + 4, ["t1"])
    assert [each.id - before for each in odd] == [1, 3]


def test_the_notification_log_is_read_in_pages(app, log):
    scripted(app, ["hello"])[0].ask("go")
    reader = NotificationLogReader(LocalNotificationLog(log.recorder, 3), 3)
    assert [each.id for each in reader.read(start=2)] == list(range(2, log.position() + 1))


def test_a_repository_rebuilds_a_session(app, log):
    scripted(app, ["hello"])[0].ask("go", session_id="s")

    def project(_, events):
        session = Session()
        for opened in events:
            session.evolve(opened.recorded.event)
        return session

    name = log.find("session", "s")
    repository = Repository(EventStore(StreamMapper(log, name, 0), log.recorder))
    session = repository.get(name.stream_id, projector_func=project)
    assert [message.text for message in session.history] == ["go", "hello"]


@pytest.mark.sqlite
def test_a_first_turn_imports_neither_sqlalchemy_nor_the_librarys_runners():
    code = """
        import sys, legate
        from legate.testing import ScriptedModel
        legate.Agent("a", model=ScriptedModel(["ok"])).ask("go")
        print([name for name in ("sqlalchemy", "eventsourcing.system") if name in sys.modules])
    """
    assert run_python(code).strip() == "[]"
