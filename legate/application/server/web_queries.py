"""The queries that only the web UI asks."""

import inspect
from collections.abc import Iterable
from datetime import datetime, timedelta

from legate.application.context import AppContext
from legate.application.plans.progress import is_running
from legate.application.repositories.agents import open_agent
from legate.application.repositories.tools import find_tool
from legate.domain.errors import NotFoundError
from legate.projections.records import Activity, SessionRow


class WebQueries:
    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def activity(self, since: datetime, period: timedelta, periods: int) -> list[Activity]:
        return self._ctx.queries.activity(since, period, periods)

    def sessions_by_id(self, ids: Iterable[str]) -> dict[str, SessionRow]:
        return {row.id: row for row in self._ctx.queries.sessions({}, ids=list(ids))}

    def agent_names(self) -> list[str]:
        """Return the name of every agent that was ever saved, deleted ones too."""
        return [stream.name for stream in self._ctx.log.names("agent")]

    def has_agent(self, name: str) -> bool:
        return open_agent(self._ctx, name).aggregate.exists

    def is_plan_locked(self, plan_id: str) -> bool:
        return is_running(self._ctx.log, plan_id)

    def log_size(self) -> int:
        return self._ctx.log.position()

    def tool_source(self, name: str) -> str:
        """Return the whole file that defines a tool, since its function alone would not load."""
        try:
            lines, _ = inspect.findsource(inspect.unwrap(find_tool(self._ctx, name).run))
        except (OSError, TypeError):
            raise NotFoundError(f"the tool {name!r} has no source file") from None
        return "".join(lines)
