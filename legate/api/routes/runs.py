"""Sending a message to an agent, and asking how its run stands."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Path, Response
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import Serving, needs
from legate.api.attachments import NewAttachment
from legate.api.names import SessionId, WholeId
from legate.api.routes.agents import AgentName
from legate.api.schemas import NO_QUERY, Command, NoBody, RunResult
from legate.application.actors import actor_name
from legate.application.results import Result, new_request
from legate.domain.attachments import MAX_FILES
from legate.domain.values import Json

router = APIRouter(tags=["runs"], dependencies=[NO_QUERY], responses=problems.declared(404))

RunId = Annotated[str, Path(pattern=r"^[0-9a-f]{12}$")]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=256, description="A repeat gives the first request's run."),
]


class NewRun(Command):
    input: str = Field("", description="It may be empty if there are attachments.")
    attachments: list[NewAttachment] | None = Field(None, max_length=MAX_FILES)
    session_id: str | None = Field(None, description="An unknown id starts that session.")
    user_id: str | None = Field(None, description="Null is a guest. Without it, the session's own.")
    state: dict[str, Json] | None = None
    transfer_to: str | None = Field(None, description="A delegate to hand the input to.")
    wait: bool = Field(False, description="Answer when the run has ended or waits for a person.")


class Accepted(BaseModel):
    """The message is on disk."""

    session_id: str
    run_id: str


class Unfinished(Accepted):
    status: Literal["queued", "running"]


@router.post(
    "/agents/{name}/runs",
    responses={
        200: {"model": RunResult},
        202: {"model": Accepted},
        **problems.declared(400, 409, 413, 502),
    },
    status_code=202,
    response_model=None,
    openapi_extra=needs("operator"),
)
async def run_agent(
    service: Serving,
    response: Response,
    name: AgentName,
    run: NewRun,
    idempotency_key: IdempotencyKey = None,
) -> RunResult | Accepted:
    """Queue a message. Its run belongs to the server, and goes on if the client leaves."""
    user_id = run.user_id if "user_id" in run.model_fields_set else ...
    decoding = map(NewAttachment.decoded, run.attachments or ())
    files = await asyncio.to_thread(list, decoding) if run.attachments else None
    request = new_request(run.input, run.session_id, user_id, run.state, run.transfer_to, files)
    key = ("api", actor_name(), idempotency_key) if idempotency_key else None
    ticket = await service.dispatcher.submit(name, request, key)
    if run.wait and (result := await service.dispatcher.result(ticket)):
        response.status_code = 200
        return RunResult.of(result)
    return Accepted(session_id=ticket.session_id, run_id=ticket.run_id)


@router.post(
    "/sessions/{session_id}/runs/{run_id}/cancel",
    responses=problems.declared(409, 413),
    openapi_extra=needs("operator"),
)
async def cancel_run(
    service: Serving, session_id: WholeId, run_id: RunId, _: NoBody = None
) -> RunResult:
    """End this run, or take its message out of the queue."""
    ticket, _status = await asyncio.to_thread(service.find_run, session_id, run_id)
    return RunResult.of(await service.dispatcher.cancel(ticket))


@router.get("/sessions/{session_id}/runs/{run_id}")
def get_run(service: Serving, session_id: SessionId, run_id: RunId) -> RunResult | Unfinished:
    """A run's result, once it has ended or waits for a person."""
    ticket, found = service.find_run(session_id, run_id)
    if isinstance(found, Result):
        return RunResult.of(found)
    return Unfinished(session_id=ticket.session_id, run_id=run_id, status=found)
