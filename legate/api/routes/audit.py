"""Who did what, and whether the record is as it was written."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import App, needs
from legate.api.bodies import Upload
from legate.api.commands import NO_QUERY, NoBody
from legate.api.documents import Signer, blaming_the_upload, body_is, download
from legate.api.paging import Listing, Paging
from legate.api.threads import on_own_thread
from legate.projections.records import AuditRow
from legate.store.exports import Export
from legate.store.verify import Checkpoint, Verification

router = APIRouter(prefix="/audit", tags=["audit"])


class AuditFilters(Paging):
    actor: str | None = None
    action: str | None = Field(None, description="An event's type, such as `run.started`.")
    name: str | None = Field(None, description="A session's id or an agent's name.")


class PublicKey(BaseModel):
    public_key: str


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
@on_own_thread
def verify_store(legate: App, _: NoBody = None) -> Verification:
    """Check the log and its read models. Damage is a 200 too, with `ok` false."""
    return legate.audit.verify()


@router.post(
    "/verify/checkpoint",
    responses=problems.declared(413),
    openapi_extra=needs("auditor") | body_is(Checkpoint),
)
@on_own_thread
def verify_against_checkpoint(
    legate: App, checkpoint: Upload, signer: Annotated[Signer, Query()]
) -> Verification:
    """Check the store, and that it still holds all that the checkpoint states."""
    with blaming_the_upload():
        Checkpoint.parse(checkpoint, "the checkpoint")
    return legate.audit.verify(checkpoint=checkpoint, public_key=signer.public_key)


@router.post(
    "/verify/export",
    responses=problems.declared(413),
    openapi_extra=needs("auditor") | body_is(Export),
)
@on_own_thread
def verify_export(legate: App, export: Upload, signer: Annotated[Signer, Query()]) -> Verification:
    """Check an export's chain and signature."""
    with blaming_the_upload():
        return legate.audit.verify(export, public_key=signer.public_key)


@router.post(
    "/checkpoint",
    dependencies=[NO_QUERY],
    response_model=Checkpoint,
    responses=problems.declared(400, 413),
    openapi_extra=needs("auditor"),
)
@on_own_thread
def make_checkpoint(legate: App, _: NoBody = None) -> Response:
    """A signed statement of the whole log as it is now. Keep it somewhere else."""
    return download(legate.audit.checkpoint(), "checkpoint", "json")


@router.get("/public-key")
def get_public_key(legate: App) -> PublicKey:
    """The key that checks this store's checkpoints and exports."""
    return PublicKey(public_key=legate.audit.public_key())
