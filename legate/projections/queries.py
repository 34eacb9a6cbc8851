"""Queries over the read models. Each first catches up, so a caller reads its own writes."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

from sqlalchemy import (
    CTE,
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    Table,
    exists,
    func,
    literal,
    null,
    select,
    type_coerce,
)

from legate.domain.agent.aggregate import AgentDefinition
from legate.domain.credentials import AuthRegistry
from legate.domain.values import Frozen
from legate.projections import agents, credentials, run_statuses, session_filters, tables, timers
from legate.projections.projector import Projector
from legate.projections.records import (
    Activity,
    AuditRow,
    MessageRow,
    Page,
    Pending,
    PlanRow,
    RunRow,
    RunStatusRow,
    SearchRow,
    SessionRow,
    ToolCallRow,
    UsageRow,
    UsageTotal,
    read_paging,
)
from legate.projections.search import search_of
from legate.store.rows import to_datetime

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R", bound=Frozen)

_TICK = timedelta(microseconds=1)
_DAY = timedelta(days=1)
_CUT_SHORT = ("cancelled", "error", "incomplete")
_IDS_AT_ONCE = 10_000
_sessions = tables.sessions.c
_other = tables.sessions.alias("other")
_OF_SESSION: dict[type[Frozen], Table] = {
    MessageRow: tables.messages,
    RunRow: tables.runs,
    ToolCallRow: tables.tool_calls,
    UsageRow: tables.usage,
}


class Queries:
    def __init__(self, projector: Projector) -> None:
        self._projector = projector

    def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Catch up, and run a query of a read model's own module."""
        self._projector.catch_up()
        with self._projector.connect() as connection:
            return query(connection, *args, **kwargs)

    def agents(self, name: str | None = None) -> dict[str, AgentDefinition]:
        return self.read(agents.read, name)

    def auth(self) -> AuthRegistry:
        return self.read(credentials.read)

    def run_status(self, stream_id: str, run_id: str) -> RunStatusRow | None:
        return self.read(run_statuses.read, stream_id, run_id)

    def plans(
        self, equal: Mapping[str, str | None], limit: int | None = None, cursor: str | None = None
    ) -> Page[PlanRow]:
        """Change plans, newest first. Only the log has the reason for a rejection."""
        query = select(tables.plans, null().label("rejection")).where(*_equal(tables.plans, equal))
        return self._page(PlanRow, tables.plans, query, limit, cursor, newest=True)

    def run_times(self, stream_id: str) -> dict[str, datetime]:
        return self.read(run_statuses.updated_at, stream_id)

    def unreadable(self, stream_id: str) -> list[int]:
        """Return the `seq` of each event of a stream that the projector could not read."""
        query = select(tables.audit.c.seq).filter_by(stream_id=stream_id, action="event.unreadable")
        return [row.seq for row in self._all(query)]

    def sessions(
        self,
        equal: Mapping[str, str | None],
        *,
        ids: list[str] | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        q: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[SessionRow]:
        """Sessions, newest first. With `q`, each is a SearchRow."""
        search = search_of(self._projector.dialect)
        parent = select(_other.c.id).where(_other.c.stream_id == _sessions.parent_stream)
        query = select(tables.sessions, parent.scalar_subquery().label("parent"), timers.WAKES_AT)
        filters = [session_filters.equal_to(name, v) for name, v in equal.items() if v is not None]
        if ids is not None:
            filters.append(session_filters.among(ids))
        if tool is not None:
            filters.append(session_filters.calling(tool))
        if since or until:
            filters.append(session_filters.active(since, until))
        if q is not None:
            filters.append(search.saying(q))
            query = query.add_columns(
                search.seq(q).label("seq"), search.snippet(q).label("snippet")
            )
        before = read_paging(limit, cursor)
        with self._projector.connect() as connection:
            chosen = session_filters.chosen(connection, filters, before, limit and limit + 1)
        query = query.where(_sessions.position.in_(chosen))
        if q is None:
            return self._page(SessionRow, tables.sessions, query, limit, None, newest=True)
        page = self._page(SearchRow, tables.sessions, query, limit, None, newest=True)
        rows = (row.model_copy(update={"snippet": search.trimmed(row.snippet, q)}) for row in page)
        return Page(rows, page.next_cursor)

    def of_session(
        self, kind: type[R], stream_id: str, limit: int | None, cursor: str | None
    ) -> Page[R]:
        source = _OF_SESSION[kind]
        session = select(_sessions.position).where(_sessions.stream_id == stream_id)
        query = _usage() if source is tables.usage else select(source)
        query = query.where(source.c.session == session.scalar_subquery())
        return self._page(kind, source, query, limit, cursor)

    def audit(
        self, equal: Mapping[str, str | None], limit: int | None, cursor: str | None
    ) -> Page[AuditRow]:
        """Return the audit log, newest first.

        An export's row names its session's stream, shown as the session's id until erasure.
        """
        audit, name = tables.audit.c, equal.get("name")
        id_now = select(_sessions.id).where(_sessions.stream_id == audit.name).scalar_subquery()
        others = (column for column in audit if column is not audit.name)
        query = select(*others, func.coalesce(id_now, audit.name).label("name"))
        query = query.where(*_equal(tables.audit, {**equal, "name": None}))
        if name is not None:
            stream = select(_sessions.stream_id).where(_sessions.id == name).scalar_subquery()
            query = query.where(audit.name.in_([literal(name), stream]))
        return self._page(AuditRow, tables.audit, query, limit, cursor, newest=True)

    def pending(
        self, stream_id: str | None, agent: str | None, limit: int | None, cursor: str | None
    ) -> Page[Pending]:
        query = _pending().where(*_equal(tables.pending, {"status": "open"}))
        query = query.where(*_equal(tables.sessions, {"agent": agent}))
        if stream_id:
            query = query.where(_is_within(stream_id))
        return self._page(Pending, tables.pending, query, limit, cursor)

    def requests_like(self, prefix: str) -> list[Any]:
        """Up to two requests, open or not, whose ids start so. Each has its `status`."""
        ids = tables.pending.c.id
        return self._all(_pending().where(ids >= prefix, ids < f"{prefix}~").limit(2))

    def usage_totals(
        self,
        by: Sequence[str],
        equal: Mapping[str, str | None],
        since: datetime | None,
        until: datetime | None,
    ) -> list[UsageTotal]:
        calls = (
            _usage()
            .join(tables.sessions, _sessions.position == tables.usage.c.session)
            .add_columns(
                _sessions.user_id,
                _sessions.stream_id,
                (type_coerce(tables.usage.c.time, BigInteger) // (_DAY // _TICK)).label("day"),
            )
            .subquery()
            .c
        )
        groups = [calls[name] for name in by]
        query = select(
            *groups,
            func.count().label("calls"),
            func.sum(calls.input_tokens).label("input_tokens"),
            func.sum(calls.output_tokens).label("output_tokens"),
            *_costs(calls),
        ).where(*(calls[name] == value for name, value in equal.items() if value is not None))
        if since:
            query = query.where(calls.time >= since)
        if until:
            query = query.where(calls.time < until)
        query = query.group_by(*groups).order_by(*(group.nulls_first() for group in groups))
        return [_total(row._asdict()) for row in self._all(query) if row.calls]

    def activity(self, since: datetime, period: timedelta, periods: int) -> list[Activity]:
        """Count runs and tokens by period. A run that ended before a fork counts in its source."""
        runs, usage = tables.runs.c, tables.usage.c
        with self._projector.connect() as connection:
            active = session_filters.chosen(
                connection, [session_filters.active(since, None)], None, None
            )
        is_own = func.coalesce(runs.finished_at, _sessions.created_at) >= _sessions.created_at
        of_runs = select(
            func.count().label("runs"), func.count().filter(runs.status == "error").label("errors")
        ).join_from(tables.runs, tables.sessions, (_sessions.position == runs.session) & is_own)
        tokens = func.sum(usage.input_tokens + usage.output_tokens).label("tokens")
        found: dict[int, dict[str, Any]] = {number: {} for number in range(periods)}
        counts: list[Any] = [of_runs, select(tokens, *_costs(usage))]
        for query, rows in zip(counts, (runs, usage), strict=True):
            elapsed = type_coerce(rows.time, BigInteger) - literal(since, tables.Time)
            number = (type_coerce(elapsed, BigInteger) // (period // _TICK)).label("number")
            query = query.add_columns(number).where(rows.session.in_(active), rows.time >= since)
            for row in self._all(query.group_by(number)):
                totals = row._asdict()
                found.get(totals.pop("number"), {}).update(totals)
        return [Activity(start=since + n * period, **totals) for n, totals in found.items()]

    def relatives(self, session_id: str, stream_id: str, limit: int) -> Page[SessionRow]:
        """The sessions that are linked to this one or are copies of it, newest first."""
        related = (_sessions.parent_stream == stream_id) | (_sessions.source == session_id)
        ids = select(_sessions.id).where(related, _sessions.id != session_id)
        rows = self._all(ids.order_by(_sessions.position.desc()).limit(limit + 1))
        return self.sessions({}, ids=[row.id for row in rows], limit=limit)

    def copies(self, stream_ids: set[str]) -> list[str]:
        """The sessions that hold events which came from any of these streams."""
        rows = self._all(select(_sessions.id, _sessions.ancestors).where(_sessions.ancestors != ""))
        return [row.id for row in rows if stream_ids.intersection(row.ancestors.split())]

    def linked_to(self, stream_ids: Sequence[str]) -> list[str]:
        """The sessions linked to these, at any depth."""
        starts = range(0, len(stream_ids), _IDS_AT_ONCE)  # A statement takes only so many.
        queries = (select(_below(stream_ids[n : n + _IDS_AT_ONCE]).c.id) for n in starts)
        return list(dict.fromkeys(row.id for query in queries for row in self._all(query)))

    def unfinished_below(self, stream_id: str) -> list[str]:
        """The sessions linked to this one, at any depth, whose run has not finished."""
        below = _sessions.stream_id.in_(select(_below([stream_id]).c.stream_id))
        query = select(_sessions.id).where(below, _sessions.status.in_(["running", "suspended"]))
        return [row.id for row in self._all(query)]

    def alongside(self, session_id: str) -> list[str]:
        """The sessions with the same parent as this one that had not ended when it began."""
        own = tables.sessions.alias().c
        is_open = _sessions.status.in_(["running", "suspended"])
        query = select(_sessions.id).where(
            own.id == session_id,
            _sessions.id != session_id,
            _sessions.parent_stream == own.parent_stream,
            is_open | (_sessions.updated_at >= own.created_at),
        )
        return [row.id for row in self._all(query)]

    def abandoned_writes(self, stream_id: str) -> list[Any]:
        """The writes within tasks that were cut short, unless their tool was let run since.

        Each has a `session_id` and a `tool`. A call that a person has resolved counts as one.
        """
        calls, asked, later = tables.tool_calls.c, tables.pending.c, tables.pending.alias().c
        family = select(_sessions.position).where(_is_within(stream_id)).correlate(None)
        cut = select(_sessions.stream_id).join_from(
            tables.sessions, tables.runs, tables.runs.c.session == _sessions.position
        )
        cut = cut.where(_is_within(stream_id), _sessions.stream_id != stream_id)
        rows = self._all(cut.where(tables.runs.c.status.in_(_CUT_SHORT)).distinct())
        found = []
        for task in rows:
            for own, made in (
                (calls, (calls.effect == "write") & (calls.status == "success")),
                (asked, (asked.kind == "unknown_outcome") & (asked.decision != "retried")),
            ):
                approved = select(later.id).where(later.session.in_(family), later.tool == own.tool)
                approved = approved.where(
                    later.decision.in_(["approved", "retried"]), later.position > own.position
                )
                query = select(_sessions.id.label("session_id"), own.tool).where(
                    own.session == _sessions.position, _is_within(task.stream_id), made
                )
                found += self._all(query.where(~approved.exists()))
        return found

    def to_drain(self, app_name: str, recovering: bool) -> list[Any]:
        """Return sessions whose queue can move, oldest first; if `recovering`, all with work."""
        query = select(*_sessions["id", "stream_id", "events", "position", "app_name"])
        queued, asked = _sessions.queued > 0, tables.pending.c
        if recovering:
            asking = exists().where(asked.session == _sessions.position, asked.status == "open")
            run = tables.run_statuses.c
            has_decisions = exists().where(
                run.stream_id == _sessions.stream_id, run.status == "suspended", run.has_decisions
            )
            delegates = exists().where(
                _other.c.parent_stream == _sessions.stream_id, _other.c.status == "suspended"
            )
            timer = tables.timers.c
            waits = asking | exists().where(timer.stream_id == _sessions.stream_id)
            decided = (_sessions.status == "suspended") & (~waits | has_decisions | delegates)
            stalled = select(asked.session).where(asked.status == "open", asked.kind == "stalled")
            unfinished = (_sessions.status == "running") | _sessions.position.in_(stalled)
            query = query.where(queued | unfinished | decided)
        else:
            query = query.where(queued, _sessions.status != "suspended")
        held = select(asked.session).where(asked.status == "open", asked.kind == "restored")
        query = query.where(_sessions.position.not_in(held))
        # Given the name or the order, SQLite would go through every session for them.
        rows = sorted(self._all(query), key=lambda row: row.position)
        return [row for row in rows if row.app_name == app_name]

    def unfinished(self) -> list[str]:
        """The sessions, of every application, with an open run, a queued message or a request."""
        asking = select(tables.pending.c.session).where(tables.pending.c.status == "open")
        has_work = _sessions.status.in_(["running", "suspended"]) | (_sessions.queued > 0)
        has_work |= _sessions.position.in_(asking)
        has_work |= _sessions.stream_id.in_(select(tables.timers.c.stream_id))
        ids = select(_sessions.id).where(has_work)
        return [row.id for row in self._all(ids.order_by(_sessions.position))]

    def orphans(self) -> list[str]:
        """The linked sessions whose parent is gone."""
        gone = ~exists().where(_other.c.stream_id == _sessions.parent_stream)
        query = select(_sessions.id).where(_sessions.parent_stream.is_not(None), gone)
        return [row.id for row in self._all(query)]

    def queue_depth(self) -> int:
        """How many messages wait their turn, without catching up."""
        return self._number(select(func.sum(_sessions.queued)).where(_sessions.queued > 0))

    def open_requests(self) -> int:
        """How many requests wait for a person, without catching up."""
        return self._number(select(func.count()).where(tables.pending.c.status == "open"))

    def heads(self) -> dict[str, int]:
        """Return the last projected `seq` of each session's stream, without catching up."""
        with self._projector.connect() as connection:
            rows = connection.execute(select(_sessions.stream_id, _sessions.events))
            return {row.stream_id: row.events for row in rows}

    def _number(self, query: Select[Any]) -> int:
        with self._projector.connect() as connection:
            return int(connection.scalar(query) or 0)

    def _all(self, query: Select[Any]) -> list[Any]:
        return self.read(lambda connection: list(connection.execute(query)))

    def _page(
        self,
        kind: type[R],
        source: Table,
        query: Select[Any],
        limit: int | None,
        cursor: str | None,
        newest: bool = False,
    ) -> Page[R]:
        position = source.c.position
        if (after := read_paging(limit, cursor)) is not None:
            query = query.where(position < after if newest else position > after)
        query = query.order_by(position.desc() if newest else position).limit(limit and limit + 1)
        rows = [row._mapping for row in self._all(query)]
        items = [_record(kind, row) for row in rows[:limit]]
        return Page(items, str(rows[-2]["position"]) if len(rows) > len(items) else None)


def _record(kind: type[R], row: Mapping[Any, Any]) -> R:
    """A row's `details` hold the fields that have no column, unless they are at their default."""
    fields = {name: row[name] for name in kind.model_fields if name in row}
    return kind(**fields, **row.get("details") or {})


def _usage() -> Select[Any]:
    usage, runs = tables.usage.c, tables.runs.c
    of_run = (runs.session == usage.session) & (runs.run_id == usage.run_id)
    agent = func.coalesce(usage.child, runs.agent).label("agent")
    return select(tables.usage, agent).join_from(tables.usage, tables.runs, of_run)


def _total(row: dict[str, Any]) -> UsageTotal:
    if "day" in row:
        row["day"] = f"{to_datetime(0) + row['day'] * _DAY:%Y-%m-%d}"
    return UsageTotal(**row, cost=None if row["unpriced_calls"] else row["known_cost"])


def _costs(calls: Any) -> list[ColumnElement[Any]]:
    """Sum the known costs, and count the unpriced calls. A failure that used no tokens is free."""
    unpriced = calls.cost.is_(None) & ~(calls.failed & (calls.input_tokens == 0))
    known = func.coalesce(func.sum(calls.cost), 0.0).label("known_cost")
    return [known, func.count().filter(unpriced).label("unpriced_calls")]


def _below(stream_ids: Sequence[str]) -> CTE:
    linked = select(_other.c.id, _other.c.stream_id)
    first = linked.where(_other.c.parent_stream.in_(stream_ids)).cte(recursive=True)
    return first.union(linked.where(_other.c.parent_stream == first.c.stream_id))


def _is_within(stream_id: str) -> ColumnElement[bool]:
    """True for a session, and for those linked to it at any depth."""
    below = _sessions.stream_id.in_(select(_below([stream_id]).c.stream_id))
    return (_sessions.stream_id == stream_id) | below


def _pending() -> Select[Any]:
    query = select(tables.pending, _sessions.id.label("session_id"))
    return query.join_from(
        tables.pending, tables.sessions, _sessions.position == tables.pending.c.session
    )


def _equal(source: Table, equal: Mapping[str, str | None]) -> list[ColumnElement[bool]]:
    return [source.c[name] == value for name, value in equal.items() if value is not None]
