"""`legate usage`: tokens and cost."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from legate.cli.app import open_backend
from legate.cli.options import option, user_option
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import fail, out
from legate.formatting import wording

if TYPE_CHECKING:
    from legate.cli.backend import UsageGroup
    from legate.projections.records import UsageTotal

_GROUPS: dict["UsageGroup", Callable[["UsageTotal"], object]] = {
    "day": lambda row: row.day,
    "agent": lambda row: row.agent,
    "model": lambda row: row.model,
    "user": lambda row: row.user_id,
}


def usage(
    by: Annotated[
        list[str] | None, option("WORD", "agent, model, user or day; repeatable. Default: all.")
    ] = None,
    agent: Annotated[str | None, option("NAME", "Only this agent's.")] = None,
    model: Annotated[str | None, option("NAME", "Only this model's.")] = None,
    user_id: Annotated[str | None, user_option("Only this user's.")] = None,
    since: Annotated[str | None, option("TIME", "From this time, as 2026-03-01 (UTC).")] = None,
    until: Annotated[
        str | None, option("TIME", "Before this time; a day itself is left out.")
    ] = None,
) -> None:
    """Report model calls, tokens and cost."""
    groups = [_group(word) for word in by or _GROUPS]
    start, end = _time(since, "--since"), _time(until, "--until")
    with open_backend() as app:
        rows = app.usage(groups, agent=agent, model=model, user_id=user_id, since=start, until=end)
        columns = {name.upper(): _GROUPS[name] for name in groups}
        columns |= {
            "CALLS": lambda row: f"{row.calls:,}",
            "INPUT": lambda row: f"{row.input_tokens:,}",
            "OUTPUT": lambda row: f"{row.output_tokens:,}",
            "COST": lambda row: "unknown" if row.cost is None else wording.cost(row.cost),
        }
        print_list(rows, list(columns.items()), empty="No model calls were found.")
        if rows and not out.as_json:
            _print_total(rows)


def _group(word: str) -> "UsageGroup":
    if not (found := [name for name in _GROUPS if name == word]):
        fail(f"--by takes agent, model, user or day, not {word!r}", 2)
    return found[0]


def _print_total(rows: Sequence["UsageTotal"]) -> None:
    calls, unpriced = sum(r.calls for r in rows), sum(r.unpriced_calls for r in rows)
    used = wording.tokens(sum(r.input_tokens for r in rows), sum(r.output_tokens for r in rows))
    known = sum(r.known_cost for r in rows)
    cost = wording.cost(None if unpriced else known)
    out.line()
    out.line(("Total: ", "bold"), wording.dotted(wording.count(calls, "call"), used, cost))
    if unpriced:
        rest = f"; the rest cost {wording.cost(known)}" if known else ""
        out.hint(f"No price is known for {wording.count(unpriced, 'call')}{rest}.")


def _time(text: str | None, option: str) -> datetime | None:
    """Parse a time. One without a zone is in UTC, as the report's days are."""
    if text is None:
        return None
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        fail(f"{option} takes a time such as 2026-03-01 or 2026-03-01T09:30+01:00", 2)
