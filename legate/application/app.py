"""The application: the one place where everything is wired together."""

import os
import threading
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from legate.application.agents import Agents
from legate.application.arguments import type_checked
from legate.application.audit import Audit
from legate.application.auth import Auth
from legate.application.core import Core
from legate.application.jobs import Jobs
from legate.application.pending import PendingRequests
from legate.application.principals import Tokens
from legate.application.running import Runner
from legate.application.sessions import Sessions
from legate.application.settings import Settings, load_settings
from legate.application.subscriptions import Subscriptions
from legate.application.tools import Tools
from legate.application.webhooks import Webhooks
from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown
from legate.domain.values import canonical
from legate.projections.records import UsageTotal

if TYPE_CHECKING:
    from legate.application.knowledge import Knowledge
    from legate.application.plans.actions import Actions
    from legate.application.plans.commands import Plans
    from legate.application.plans.invariants import Invariants
    from legate.application.plans.resources import Resources
    from legate.application.skills import Skills


@type_checked
class Legate:
    """A store and what can be done with it. Arguments take precedence over other settings.

    Without `autoload`, no agent or tool is loaded from a project's files.
    """

    def __init__(
        self,
        database_url: str | None = None,
        *,
        app_name: str | None = None,
        home: str | os.PathLike[str] | None = None,
        master_key: str | None = None,
        model: str | None = None,
        api_token: str | None = None,
        autoload: bool = True,
    ) -> None:
        given = {key: value for key, value in locals().items() if key not in ("self", "autoload")}
        self._core = Core(load_settings(**given), autoload)
        self._runner = Runner(self._core)
        self.agents = Agents(self._core, self)
        self.sessions = Sessions(self._core, self._runner)
        self.pending = PendingRequests(self._core, self._runner)
        self.tools = Tools(self._core)
        self.audit = Audit(self._core)
        self.auth = Auth(self._core, self._runner)
        self.tokens = Tokens(self._core)
        self.webhooks = Webhooks(self._core)
        self.subscriptions = Subscriptions(self._core)

    @property
    def settings(self) -> dict[str, Any]:
        """Those in force, without the secrets."""
        return self._core.settings.shown()

    @cached_property
    def plans(self) -> "Plans":
        from legate.application.plans.commands import Plans

        return Plans(self._runner)

    @cached_property
    def resources(self) -> "Resources":
        from legate.application.plans.resources import Resources

        return Resources(self._runner, self.auth)

    @cached_property
    def invariants(self) -> "Invariants":
        from legate.application.plans.invariants import Invariants

        return Invariants(self._core)

    @cached_property
    def actions(self) -> "Actions":
        from legate.application.plans.actions import Actions

        return Actions(self._core)

    @cached_property
    def skills(self) -> "Skills":
        from legate.application.skills import Skills

        return Skills(self._core)

    @cached_property
    def knowledge(self) -> "Knowledge":
        from legate.application.knowledge import Knowledge

        return Knowledge(self._core)

    def usage(
        self,
        by: Sequence[Literal["agent", "model", "user", "day"]] = ("agent", "model"),
        *,
        agent: str | None = None,
        model: str | None = None,
        user_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[UsageTotal]:
        """Tokens and cost, grouped. Days are in UTC."""
        names: Sequence[str] = [by] if isinstance(by, str) else by
        columns = {"agent": "agent", "model": "model", "user": "user_id", "day": "day"}
        for name in set(names) - columns.keys():
            raise ConfigurationError(unknown("grouping", name, columns))
        equal = canonical({"agent": agent, "model": model, "user_id": user_id})
        groups = [columns[name] for name in dict.fromkeys(names)]
        return self._core.queries.usage_totals(groups, equal, since, until)

    def close(self) -> None:
        """Wait for background jobs, and close the store. Leaving the process does so too."""
        try:
            self._runner.jobs.wait()
        finally:
            self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


_default: dict[tuple[Settings, int], Legate] = {}
_choosing = threading.Lock()


def default_app() -> Legate:
    """The application of agents that are given none, for the settings as they are now."""
    key = (load_settings(), os.getpid())
    with _choosing:
        if key not in _default:
            _default.clear()
            _default[key] = Legate()
        return _default[key]


def core_of(app: Legate) -> Core:
    """For Legate's own interfaces, which also tend the store."""
    return app._core


def jobs_of(app: Legate) -> Jobs:
    return app._runner.jobs


def runner_of(app: Legate) -> Runner:
    return app._runner
