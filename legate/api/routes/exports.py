"""Exporting and importing sessions."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.bodies import Upload
from legate.api.documents import Signer, body_is, download, upload_errors
from legate.api.names import SessionId, check_model
from legate.api.schemas import Parameters
from legate.application.app import Legate
from legate.application.sessions.replay import Export, read_export
from legate.application.sync import run_apart
from legate.domain.session.events import ContentStored
from legate.projections.records import SessionRow
from legate.threads import in_thread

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
async def export_session(
    legate: App, session_id: SessionId, asked: Annotated[Format, Query()]
) -> Response:
    """The session as one signed document, or as a page to read."""
    name = await legate.sessions.full_id_async(session_id)
    text = await legate.sessions.export_async(name, asked.format)
    return download(text, f"session-{name}", asked.format)


@router.post(
    "/import",
    status_code=201,
    responses=problems.declared(409, 413),
    openapi_extra=body_is(Export),
)
async def import_session(
    legate: App, export: Upload, asked: Annotated[Import, Query()]
) -> SessionRow:
    """Verify an export, and add it as a session."""
    return await import_upload(legate, export, asked.new_id, asked.public_key)


async def import_upload(
    legate: Legate, export: bytes, new_id: str | None, public_key: str | None
) -> SessionRow:
    """Import an export. Its signer is checked here, as `import_file` takes a key's path too."""
    with upload_errors():
        _, events = await in_thread(
            run_apart, read_export(export, public_key and public_key.lower())
        )
    for recorded in events:
        match recorded.event:
            case ContentStored(value={"model": str(model)}):  # A resume or a fork would load it.
                check_model(legate, model)
    return await legate.sessions.import_file_async(export, new_id=new_id)
