"""Choosing a page of sessions, at a cost that does not grow with the store.

Each filter can give its sessions newest first from an index. The sparsest one does, and the others
test what it gives. Left to itself, SQLite would take any one of them, or collect every match.
"""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select

from legate.projections import tables
from legate.projections.tables import ERA, KEYS_A_SESSION

_SAMPLE = 200
_PAST_THE_END = 2**63 // KEYS_A_SESSION - 1

Position = ColumnElement[Any]

_found, _tested = tables.sessions.alias("found"), tables.sessions.alias("tested")


class Filter(NamedTuple):
    """A condition. `before(n)` selects matching sessions below position n; `keeps` tests one."""

    before: Callable[[int], Select[Any]]
    keeps: Callable[[Position], ColumnElement[bool]]


def chosen(
    connection: Connection, filters: Sequence[Filter], before: int | None, limit: int | None
) -> Select[Any]:
    """Select the positions of the newest sessions that pass all the filters."""
    bound = _PAST_THE_END if before is None else min(before, _PAST_THE_END)

    def reach(each: Filter) -> int:
        return connection.scalar(each.before(bound).offset(_SAMPLE).limit(1)) or 0

    leader, *others = sorted(filters, key=reach) if len(filters) > 1 else filters or [_where()]
    positions = leader.before(bound)
    tests = (other.keeps(positions.selected_columns[0]) for other in others)
    return positions.where(*tests).limit(limit).correlate(None)


def equal_to(name: str, value: str) -> Filter:
    return _where(lambda sessions: sessions[name] == value)


def among(ids: Sequence[str]) -> Filter:
    return _where(lambda sessions: sessions.id.in_(ids))


def calling(tool: str) -> Filter:
    calls, tested = tables.tool_calls.c, tables.tool_calls.alias("tested").c
    found = select(calls.session).distinct().where(calls.tool == tool)
    return Filter(
        lambda bound: found.where(calls.session < bound).order_by(calls.session.desc()),
        lambda position: exists().where(tested.tool == tool, tested.session == position),
    )


def active(since: datetime | None, until: datetime | None) -> Filter:
    """Filter by time of activity. Times may be out of the log's order, so each era is probed."""

    def fitting(sessions: Any) -> list[ColumnElement[bool]]:
        late = [sessions.updated_at >= since] if since else []
        return [*late, sessions.created_at < until] if until else late

    def before(bound: int) -> Select[Any]:
        sessions, found = tables.sessions.c, _found.c
        newest = select(func.max(sessions.position) // ERA).where(sessions.position < bound)
        eras = select(newest.scalar_subquery().label("era")).cte("eras", recursive=True)
        eras = eras.union_all(select(eras.c.era - 1).where(eras.c.era > 0))
        tests = (exists().where(_tested.c.era == eras.c.era, each) for each in fitting(_tested.c))
        return (
            select(found.position)
            .where(found.era.in_(select(eras.c.era).where(*tests)), *fitting(found))
            .where(found.position + 0 < bound)  # The sum keeps SQLite on the eras' index.
            .order_by(found.era.desc(), found.position.desc())
        )

    return Filter(before, lambda at: exists().where(_tested.c.position == at, *fitting(_tested.c)))


def _where(*tests: Callable[[Any], ColumnElement[bool]]) -> Filter:
    found, position = select(_found.c.position), _found.c.position
    found = found.where(*(test(_found.c) for test in tests)).order_by(position.desc())
    passed = [test(_tested.c) for test in tests]
    return Filter(
        lambda bound: found.where(position < bound),
        lambda at: exists().where(_tested.c.position == at, *passed),
    )
