"""The requests that runs wait on, and decisions. A decision continues its run."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from pydantic import Field

from legate.api import problems
from legate.api.access import App, guard_of, needs
from legate.api.paging import Listing, Paging
from legate.api.schemas import NO_QUERY, Command, RunResult
from legate.domain.values import Json
from legate.projections.records import Pending

router = APIRouter(prefix="/pending", tags=["pending"], responses=problems.declared(404))
_one = APIRouter(
    prefix="/{pending_id}", dependencies=[NO_QUERY], responses=problems.declared(400, 409, 413, 502)
)

PendingId = Annotated[str, Path(pattern=r"^[0-9a-f]{16}$", description="The whole id.")]


class PendingFilters(Paging):
    session_id: str | None = Field(None, min_length=1)
    agent: str | None = None


class Decision(Command):
    reason: str = Field("", description="It is recorded, and a denial's is told to the model.")
    actor: str | None = Field(
        None, description="The person who decided. Only an admin's token may name one."
    )


class Approval(Decision):
    arguments: dict[str, Json] | None = Field(None, description="They replace all of the call's.")
    revision: int | None = Field(None, description="That of the request as it was shown.")


class Resolution(Decision):
    """Give one of `result` and `error`."""

    result: Json = Field(None, description="The call's result, or the answer. Null is one.")
    error: str | None = None


def _options(request: Request, asked: Decision | None) -> dict[str, Any]:
    """A token is one person. An admin's may speak for others, as it could make their tokens."""
    if asked and asked.actor is not None:
        guard_of(request).check(request, "admin")
    return asked.given() if asked else {}


@router.get("")
def list_pending(legate: App, filters: Annotated[PendingFilters, Query()]) -> Listing[Pending]:
    """The open requests, oldest first."""
    return Listing.of(legate.pending.list(**dict(filters)))


@_one.post("/approve", openapi_extra=needs("operator"))
async def approve_pending(
    legate: App, request: Request, pending_id: PendingId, asked: Approval | None = None
) -> RunResult:
    """Let the call run, with exactly the arguments shown or with others in their place."""
    return RunResult.of(await legate.pending.approve_async(pending_id, **_options(request, asked)))


@_one.post("/deny", openapi_extra=needs("operator"))
async def deny_pending(
    legate: App, request: Request, pending_id: PendingId, asked: Decision | None = None
) -> RunResult:
    """Refuse a call or a question."""
    return RunResult.of(await legate.pending.deny_async(pending_id, **_options(request, asked)))


@_one.post("/retry", openapi_extra=needs("operator"))
async def retry_pending(
    legate: App, request: Request, pending_id: PendingId, asked: Decision | None = None
) -> RunResult:
    """Run again a call whose outcome is unknown."""
    return RunResult.of(await legate.pending.retry_async(pending_id, **_options(request, asked)))


@_one.post("/resolve", openapi_extra=needs("operator"))
async def resolve_pending(
    legate: App, request: Request, pending_id: PendingId, asked: Resolution
) -> RunResult:
    """Say how a call with an unknown outcome went, or answer a question."""
    return RunResult.of(await legate.pending.resolve_async(pending_id, **_options(request, asked)))


router.include_router(_one)
