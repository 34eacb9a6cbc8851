"""The audit trail, verification and checkpoints."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import App, needs
from legate.api.bodies import Upload
from legate.api.documents import Signer, body_is, download, upload_errors
from legate.api.paging import Listing, Paging
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.admin.audit import Checkpoint
from legate.application.sessions.replay import Export
from legate.domain.verification import Verification
from legate.projections.records import AuditRow
from legate.threads import in_thread

router = APIRouter(prefix="/audit", tags=["audit"])


class AuditFilters(Paging):
    actor: str | None = None
    action: str | None = Field(None, description="An event's type, such as `run.started`.")
    name: str | None = Field(None, description="A session's id or an agent's name.")


class PublicKey(BaseModel):
    public_key: str


class Acceptance(Command):
    reason: str = ""


class AcceptedLoss(BaseModel):
    accepted: list[str]


@router.get("")
def list_audit(legate: App, filters: Annotated[AuditFilters, Query()]) -> Listing[AuditRow]:
    """The audit trail, newest first."""
    return Listing.of(legate.audit.log(**dict(filters)))


@router.post(
    "/verify",
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 413),
    openapi_extra=needs("auditor"),
)
async def verify_store(legate: App, _: NoBody = None) -> Verification:
    """Check the log and its read models. Damage is a 200 too, with `ok` false."""
    return await legate.audit.verify_async()


@router.post(
    "/verify/checkpoint",
    responses=problems.declared(413),
    openapi_extra=needs("auditor") | body_is(Checkpoint),
)
async def verify_against_checkpoint(
    legate: App, checkpoint: Upload, signer: Annotated[Signer, Query()]
) -> Verification:
    """Check the store, and that it still holds all that the checkpoint states."""
    with upload_errors():
        await in_thread(Checkpoint.parse, checkpoint, "the checkpoint")
    return await legate.audit.verify_async(checkpoint=checkpoint, public_key=signer.public_key)


@router.post(
    "/verify/export",
    responses=problems.declared(413),
    openapi_extra=needs("auditor") | body_is(Export),
)
async def verify_export(
    legate: App, export: Upload, signer: Annotated[Signer, Query()]
) -> Verification:
    """Check an export's chain and signature."""
    with upload_errors():
        return await legate.audit.verify_async(export, public_key=signer.public_key)


@router.post("/accept-loss", dependencies=[NO_QUERY], responses=problems.declared(409, 413))
async def accept_loss(
    legate: App, asked: Annotated[Acceptance | None, Body()] = None
) -> AcceptedLoss:
    """Record that the events which the store has lost are given up, so that it verifies again."""
    return AcceptedLoss(accepted=await legate.audit.accept_loss_async(**dict(asked or ())))


@router.post(
    "/checkpoint",
    dependencies=[NO_QUERY],
    response_model=Checkpoint,
    responses=problems.declared(400, 413),
    openapi_extra=needs("auditor"),
)
async def make_checkpoint(legate: App, _: NoBody = None) -> Response:
    """A signed statement of the whole log as it is now. Keep it somewhere else."""
    return download(await legate.audit.checkpoint_async(), "checkpoint", "json")


@router.get("/public-key")
def get_public_key(legate: App) -> PublicKey:
    """The key that checks this store's checkpoints and exports."""
    return PublicKey(public_key=legate.audit.public_key())
