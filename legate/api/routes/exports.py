"""Exporting and importing sessions."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.bodies import Upload
from legate.api.commands import Parameters
from legate.api.documents import Signer, blaming_the_upload, body_is, download
from legate.api.names import SessionId, check_model
from legate.api.threads import on_own_thread
from legate.application.app import Legate, core_of
from legate.application.blocking import run_apart
from legate.application.finding import find_session
from legate.application.replaying import read_export
from legate.domain.events import ContentStored
from legate.projections.records import SessionRow
from legate.store.exports import Export

router = APIRouter(prefix="/sessions", tags=["exports"])


class Format(Parameters):
    format: Literal["json", "html"] = "json"


class Import(Signer):
    new_id: str | None = Field(None, description="Default: the id in the export.")


@router.get(
    "/{session_id}/export",
    response_model=Export,
    responses={200: {"content": {"text/html": {"schema": {"type": "string"}}}}}
    | problems.declared(404),
)
@on_own_thread
def export_session(
    legate: App, session_id: SessionId, asked: Annotated[Format, Query()]
) -> Response:
    """The session as one signed document, or as a page to read."""
    name = find_session(core_of(legate).log, session_id).name
    return download(legate.sessions.export(name, asked.format), f"session-{name}", asked.format)


@router.post(
    "/import",
    status_code=201,
    responses=problems.declared(409, 413),
    openapi_extra=body_is(Export),
)
@on_own_thread
def import_session(legate: App, export: Upload, asked: Annotated[Import, Query()]) -> SessionRow:
    """Verify an export, and add it as a session."""
    return import_upload(legate, export, asked.new_id, asked.public_key)


def import_upload(
    legate: Legate, export: bytes, new_id: str | None, public_key: str | None
) -> SessionRow:
    """The signer is checked here, as the application would take other text for a path."""
    with blaming_the_upload():
        _, events = run_apart(read_export(export, public_key and public_key.lower()))
    for recorded in events:
        match recorded.event:
            case ContentStored(value={"model": str(model)}):  # A resume or a fork would load it.
                check_model(legate, model)
    return legate.sessions.import_file(export, new_id=new_id)
