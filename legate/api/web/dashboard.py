"""The dashboard: charts of runs, errors, tokens and cost, and the latest activity."""

import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from fastapi import Response

from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.formatting import wording
from legate.projections.records import Activity

router = page_router()

_RANGES = {
    "24h": (timedelta(hours=1), 24, "%H:%M"),
    "14d": (timedelta(days=1), 14, "%d %b"),
    "90d": (timedelta(days=1), 90, "%d %b"),
}


class Bar(NamedTuple):
    """A bar of a chart. `share` is a percentage of the chart's height."""

    period: str
    value: str
    share: float


class Chart(NamedTuple):
    name: str
    total: str
    top: str
    bars: list[Bar]


@router.get("/")
def show_dashboard(page: CurrentPage, range: Literal["24h", "14d", "90d"] = "14d") -> Response:
    period, periods, form = _RANGES[range]
    now = datetime.now(UTC)
    since = now - (now - datetime.fromtimestamp(0, UTC)) % period - (periods - 1) * period
    rows = page.queries.activity(since, period, periods)
    labels = [f"{row.start:{form}}" for row in rows]

    def chart(name: str, value: Callable[[Activity], float], show: Callable[..., str]) -> Chart:
        return _chart(name, labels, [value(row) for row in rows], show)

    return page.render(
        "dashboard.html",
        range=range,
        charts=[
            chart("Runs", lambda row: row.runs, "{:,.0f}".format),
            chart("Errors", lambda row: row.errors, "{:,.0f}".format),
            chart("Tokens", lambda row: row.tokens, "{:,.0f}".format),
            chart("Cost", lambda row: row.known_cost, wording.cost),
        ],
        unpriced=sum(row.unpriced_calls for row in rows),
        sessions=page.legate.sessions.list(limit=8),
        activity=page.legate.audit.log(limit=50),
    )


def _chart(
    name: str, labels: Sequence[str], values: Sequence[float], show: Callable[..., str]
) -> Chart:
    top = _round_above(max(values))
    bars = [Bar(at, show(v), 100 * v / (top or 1)) for at, v in zip(labels, values, strict=True)]
    return Chart(name, show(sum(values)), show(top) if top else "", bars)


def _round_above(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value)) if value else 1
    return math.ceil(value / unit) * unit
