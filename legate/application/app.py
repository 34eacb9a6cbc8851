"""The application: the one place where everything is wired together."""

import os
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self

from legate.application.admin.audit import Audit
from legate.application.admin.database import Database
from legate.application.admin.doctor import Check, diagnose
from legate.application.agents.service import Agents
from legate.application.api_tokens import ApiTokens
from legate.application.arguments import type_checked
from legate.application.bootstrap import Application
from legate.application.credentials.service import Auth
from legate.application.definitions.registry import trust
from legate.application.definitions.spec import DefinedAgent, agent_spec_of
from legate.application.runs.approvals import PendingRequests
from legate.application.runs.consents import ConsentRequests
from legate.application.runs.jobs import Jobs
from legate.application.sessions.service import Sessions
from legate.application.settings import Settings, load_settings
from legate.application.sync import threaded
from legate.application.timers.schedules import Schedules
from legate.application.tools import Tools
from legate.application.webhooks.service import Webhooks
from legate.application.webhooks.subscriptions import Subscriptions
from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown
from legate.domain.values import canonical
from legate.projections.records import UsageTotal

if TYPE_CHECKING:
    from legate.application.definitions.project import Project
    from legate.application.generators.service import Generators
    from legate.application.knowledge.index import Knowledge
    from legate.application.knowledge.skills import Skills
    from legate.application.plans.actions import Actions
    from legate.application.plans.invariants import Invariants
    from legate.application.plans.resources import Resources
    from legate.application.plans.service import Plans
    from legate.application.protocols.mcp import McpCatalog, McpSelection
    from legate.application.queue.dispatcher import Role
    from legate.application.server.service import Service
    from legate.application.timers.service import Timers


@type_checked
class Legate(Application):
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
        given = {
            "database_url": database_url,
            "app_name": app_name,
            "home": home,
            "master_key": master_key,
            "model": model,
            "api_token": api_token,
        }
        super().__init__(load_settings(**given), autoload)
        self.agents = Agents(self._ctx, self)
        self.sessions = Sessions(self._ctx, self._runner)
        self.pending = PendingRequests(self._ctx, self._runner)
        self.tools = Tools(self._ctx)
        self.audit = Audit(self._ctx)
        self.db = Database(self._ctx)
        self.auth = Auth(self._ctx, ConsentRequests(self.pending, self._runner))
        self.tokens = ApiTokens(self._ctx)
        self.webhooks = Webhooks(self._ctx, self._runner)
        self.subscriptions = Subscriptions(self._ctx)
        self.schedules = Schedules(self._ctx)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings in force, without the secrets."""
        return self._ctx.settings.shown()

    @property
    def config(self) -> Settings:
        """The settings as a typed object, secrets included."""
        return self._ctx.settings

    @property
    def project(self) -> "Project":
        """The project's folder, and the agents and tools that its files define."""
        return self._ctx.project

    @property
    def jobs(self) -> Jobs:
        """The background jobs that this process is running."""
        return self._runner.jobs

    @cached_property
    def timers(self) -> "Timers":
        from legate.application.timers.service import Timers

        return Timers(self._runner)

    @cached_property
    def generators(self) -> "Generators":
        from legate.application.generators.service import Generators

        return Generators(self._ctx, self, self.agents, self.tools)

    @cached_property
    def plans(self) -> "Plans":
        from legate.application.plans.service import Plans

        return Plans(self._ctx, self._runner)

    @cached_property
    def resources(self) -> "Resources":
        from legate.application.plans.resources import Resources

        return Resources(self._ctx, self.auth, self.plans.recover)

    @cached_property
    def invariants(self) -> "Invariants":
        from legate.application.plans.invariants import Invariants

        return Invariants(self._ctx)

    @cached_property
    def actions(self) -> "Actions":
        from legate.application.plans.actions import Actions

        return Actions(self._ctx)

    @cached_property
    def skills(self) -> "Skills":
        from legate.application.knowledge.skills import Skills

        return Skills(self._ctx)

    @cached_property
    def knowledge(self) -> "Knowledge":
        from legate.application.knowledge.index import Knowledge

        return Knowledge(self._ctx)

    @property
    def make_service(self) -> "Callable[[Role], Service]":
        """Makes the queue and the periodic tasks for a server or a worker of this store."""
        from legate.application.server.service import Service

        return partial(
            Service, self._runner, self.agents, self.pending, lambda: self.plans.recover()
        )

    @property
    def make_mcp_catalog(self) -> "Callable[[McpSelection], McpCatalog]":
        """Makes what an MCP server offers, or raises if something selected cannot be offered."""
        from legate.application.protocols.mcp import McpCatalog

        return partial(McpCatalog, self._ctx, self, self.agents, self.sessions)

    def register(self, agent: DefinedAgent) -> None:
        """Let this object go on with any run of its name, whichever user's that is."""
        trust(self._ctx.settings.database, agent_spec_of(agent))

    register_async = threaded(register)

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
        return self._ctx.queries.usage_totals(groups, equal, since, until)

    usage_async = threaded(usage)

    def diagnose(self, live: bool = False) -> list[Check]:
        """Check all that a run needs. No store is made, and only with `live` is a model asked."""
        return diagnose(self._ctx, live)

    diagnose_async = threaded(diagnose)

    def close(self) -> None:
        """Wait for background jobs, and close the store. Leaving the process does so too."""
        try:
            self._runner.jobs.wait()
        finally:
            self._ctx.close()

    close_async = threaded(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close_async()
