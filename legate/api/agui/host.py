"""AG-UI in a host application, under its own sign-in."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import Response

from legate.api.access import END_USER
from legate.api.agui.responses import respond
from legate.api.lifespan import services_in, start_for
from legate.application.actors import acting_as
from legate.application.agents.agent import Agent
from legate.application.hosting import check_shared, service_for
from legate.application.results import checked_id
from legate.application.server.agui_thread import Participants
from legate.domain.errors import ConfigurationError


async def agui_response(
    request: Request, agent: Agent, *, user_id: str, show_tools: Collection[str] | None = None
) -> Response:
    """Answer a browser's AG-UI request, in a FastAPI or Starlette route that knows its user.

    The browser sees the arguments and results of the tools in `show_tools`, which defaults to
    the setting `agui_show_tools`, and only the names of the others. A fault of the request is
    answered with a problem document. One of the host's is raised.
    """
    checked_id("user", user_id)
    if isinstance(show_tools, str):
        raise ConfigurationError(f"show_tools is a list of names, such as [{show_tools!r}]")
    check_shared(agent)
    service = service_for(agent, services_in(request.app, request.app.routes))
    start_for(request.scope, service)
    with acting_as(END_USER):
        return await respond(request, service, Participants(agent.name, user_id, show_tools))


@asynccontextmanager
async def serving(agent: Agent) -> AsyncIterator[None]:
    """Go on with the runs of an agent's store from the host's start, and drain them at its end.

    It is for the lifespan of a host that mounts no `create_app`. Without either, runs that a
    restart cut short go on at the first `agui_response`.
    """
    check_shared(agent)
    service = service_for(agent)
    service.start(loop_lasts=True)
    try:
        yield
    finally:
        await service.close()
