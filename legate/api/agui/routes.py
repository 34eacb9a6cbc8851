"""The route that an AG-UI client calls with a token. Its schema is AG-UI's, and so not in ours."""

from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response

from legate.api.access import Serving, guard_of, needs
from legate.api.agui.responses import respond
from legate.api.names import Segment
from legate.application.server.agui_thread import Participants

router = APIRouter(prefix="/agui", include_in_schema=False)


@router.post("/{name}", openapi_extra=needs("user"))
async def run_agui(request: Request, service: Serving, name: Segment) -> Response:
    check = partial(guard_of(request).check, request, "user")
    visitor = check()
    if visitor.role == "user" and name not in visitor.agents:  # Whether or not there is one.
        raise HTTPException(403, "the token is not for this agent")
    if visitor.role != "user":
        service.messenger.definition(name)  # Its error lists the agents, which a user may not.
    participants = Participants(name, visitor.user_id)
    return await respond(request, service, participants, check, visitor.expires_at)
