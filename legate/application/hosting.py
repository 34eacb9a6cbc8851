"""The service that runs an agent's messages in a host application."""

from collections.abc import Iterable

from legate.application.agents.agent import Agent
from legate.application.app import Legate
from legate.application.binding.lookup import is_shared, specs_named
from legate.application.bootstrap import Application
from legate.application.definitions.spec import agent_spec_of
from legate.application.server.service import Service
from legate.domain.errors import ConfigurationError

_services: dict[Application, Service] = {}


def service_for(agent: Agent, mounted: Iterable[Service] = ()) -> Service:
    """A mounted service of the agent's store, or else one that this process keeps for it."""
    app = agent._application()
    if found := next((each for each in mounted if each.serves(app._ctx.settings)), None):
        return found
    if app not in _services:
        _services[app] = (app if isinstance(app, Legate) else Legate()).make_service("server")
    return _services[app]


def check_shared(agent: Agent) -> None:
    """Raise unless this object is the one that a queue finds by its name, for every user."""
    ctx, spec = agent._application()._ctx, agent_spec_of(agent)
    named = specs_named(ctx, spec.name)
    if not (is_shared(ctx, spec) and named and named[-1] is spec):
        raise ConfigurationError(
            f"a run outlives its request, so one agent {spec.name!r} must serve every user: make "
            "it once, at the top of a module, or call `Legate().register(agent)` once at startup"
        )
