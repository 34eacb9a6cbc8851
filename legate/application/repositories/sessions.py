"""Find a session by what a person types, and load it."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from legate.application.results import AmbiguousId, ExactId
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.ids import check_names_whole, stands_for
from legate.domain.session.aggregate import Session
from legate.domain.session.events import SessionAssigned, SessionStarted
from legate.domain.values import canonical
from legate.store.log import Log
from legate.store.recorder import StreamRef
from legate.store.rows import Recorded
from legate.store.stream import Stream

_OUTLINE = 3  # The session's start, its blueprint and its first run's start.


def find_session(log: Log, reference: str, *, to_change: bool = False) -> StreamRef:
    """Find by id, unique prefix or `last`. With `to_change`, only a whole short id is a prefix."""
    exact, reference = isinstance(reference, ExactId), canonical(reference)
    if found := log.find("session", reference):
        return found
    if exact:
        raise NotFoundError(f"unknown session {reference!r}; a command takes the whole id")
    if reference == "last":
        for name in log.newest_first("session"):
            if not parent_of(log, name):
                return name
        raise NotFoundError("there are no sessions yet")
    matches = log.names("session", reference, limit=3) if reference else []
    if to_change and matches:
        matches = [match for match in matches if stands_for(reference, match.name)] or matches
        check_names_whole(reference, matches[0].name)
    if len(matches) == 1:
        return matches[0]
    if matches:
        some = ", ".join(match.name for match in matches)
        raise AmbiguousId(f"more than one session starts with {reference!r}, such as {some}")
    raise NotFoundError(f"unknown session {reference!r}; `legate session list` shows them")


def parent_of(log: Log, name: StreamRef) -> str | None:
    """The stream that a session is linked to. A damaged one counts as linked to none."""
    with suppress(IntegrityError, StopIteration):
        first = next(log.read(name, page=1))
        if isinstance(first.event, SessionStarted) and not first.inherited:
            return first.event.parent
    return None


def user_of(log: Log, session_id: str) -> str | None:
    started = read_outline(log, session_id).started
    return started.user_id if started else None


def open_session(log: Log, session_id: str) -> Stream[Session]:
    """Load a session to append to. One that does not exist has not `started`."""
    return Stream(log, "session", session_id, Session())


def read_session(log: Log, session_id: str) -> Session:
    return open_session(log, session_id).aggregate


def read_outline(log: Log, session_id: str) -> Session:
    """Load only the first events of a session, which say whose it is and what runs it."""
    session, name = Session(), log.find("session", session_id)
    for recorded in islice(log.read(name, page=_OUTLINE), _OUTLINE) if name else ():
        if recorded.inherited:  # A copy has no parent and no host.
            session.evolve(recorded.event.model_copy(update={"parent": None}))
            break
        session.evolve(recorded.event)
    has_no_user = name and session.started and session.started.user_id is None
    if name and has_no_user and log.recorder.latest_topic(name.stream_id, SessionAssigned.topic):
        session.evolve(
            next(r.event for r in log.read(name) if isinstance(r.event, SessionAssigned))
        )
    return session


def fold(events: Iterable[Recorded], until: int | None = None) -> tuple[Session, Recorded]:
    """The session just after the event `until`, or after the last, and that event."""
    session, last = Session(), None
    for last in events:
        session.evolve(last.event)
        if last.seq == until:
            break
    if not last or until not in (None, last.seq):
        raise NotFoundError(f"no event {until}: the session has {last.seq if last else 0}")
    return session, last
