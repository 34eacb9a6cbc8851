"""The latest inbound deliveries, without their bodies.

Anyone can cause a refusal, so these are no events, which would be kept for ever, but rows of a
table that drops its oldest. Refusals are counted apart, and so push out no other delivery.
"""

from sqlalchemy import Boolean, column, exists, select, table, tuple_

from legate.application.context import AppContext
from legate.application.results import Ticket
from legate.domain.agent.webhook import Delivery, Outcome
from legate.domain.values import canonical
from legate.formatting.text import safe
from legate.projections.records import Page, read_paging
from legate.store.rows import to_datetime
from legate.store.stream import now

_KEPT = 1000
_MAX_CHARS = 300
_deliveries = table(
    "webhook_deliveries",
    column("refused", Boolean),
    *map(column, ("id", "time", "agent", "delivery_id", "outcome", "reason", "stream", "run_id")),
)


def note_delivery(
    ctx: AppContext,
    agent: str,
    delivery_id: str | None,
    outcome: Outcome,
    reason: str | None = None,
    ticket: Ticket | None = None,
) -> None:
    texts = {"agent": agent, "delivery_id": delivery_id, "reason": reason}
    row = {
        key: text and safe(text)[:_MAX_CHARS]
        for key, text in canonical(texts, "the delivery", ctx.masker()).items()
    }
    if ticket:
        if not (session := ctx.log.find("session", ticket.session_id)):
            return  # It has just been erased.
        row |= {"stream": session.stream_id, "run_id": ticket.run_id}  # A name must be erasable.
    refused, id = outcome == "refused", _deliveries.c.id
    alike = _deliveries.c.refused == refused
    too_old = select(id).where(alike).order_by(id.desc()).offset(_KEPT).limit(1).scalar_subquery()
    with ctx.projector.connect(write=True) as connection:
        new = _deliveries.insert().values(**row, time=now(), outcome=outcome, refused=refused)
        connection.execute(new)
        connection.execute(_deliveries.delete().where(alike, id <= too_old))
        connection.commit()


def forget_erased_deliveries(ctx: AppContext) -> None:
    """With the refused attempts that had the same ids."""
    rows, streams = _deliveries.c, table("streams", column("stream_id"))
    is_living = exists().where(streams.c.stream_id == rows.stream).correlate_except(streams)
    erased = rows.stream.is_not(None) & ~is_living
    ids = select(rows.agent, rows.delivery_id).where(erased).correlate(None)
    same_id = tuple_(rows.agent, rows.delivery_id).in_(ids)
    with ctx.projector.connect(write=True) as connection:
        connection.execute(_deliveries.delete().where(erased | same_id))
        connection.commit()


def deliveries(
    ctx: AppContext, agent: str | None, limit: int | None, cursor: str | None
) -> Page[Delivery]:
    query = select(_deliveries).order_by(_deliveries.c.id.desc()).limit(limit and limit + 1)
    if (before := read_paging(limit, cursor)) is not None:
        query = query.where(_deliveries.c.id < before)
    if agent is not None:
        query = query.where(_deliveries.c.agent == canonical(agent))
    with ctx.projector.connect() as connection:
        rows = connection.execute(query).all()
    page: Page[Delivery] = Page([], str(rows[-2].id) if limit and len(rows) > limit else None)
    for row in rows[:limit]:
        session = ctx.log.recorder.name_of(row.stream) if row.stream else None
        own = {key: value for key, value in row._asdict().items() if key in Delivery.model_fields}
        own |= {"time": to_datetime(row.time), "session_id": session and session.name}
        page.append(Delivery(**own))
    return page
