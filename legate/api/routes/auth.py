"""Credentials, schemes and URL mappings, and the end of a consent. No secret comes back."""

import html
import logging
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import App
from legate.api.paging import ByName, Listing, Paged
from legate.api.schemas import NO_QUERY, Command, NoBody, Parameters
from legate.application.actors import acting_as
from legate.application.app import Legate
from legate.application.credentials.check import CredentialCheck
from legate.application.credentials.definitions import Credential, as_keywords
from legate.application.credentials.oauth_consent import Consent, ConsentAnswered
from legate.application.credentials.service import AuthStatus
from legate.application.credentials.types import ENV
from legate.domain.credentials import Scheme, UrlMapping
from legate.domain.errors import ConfigurationError, NotFoundError, ToolAuthError
from legate.domain.values import Json

router = APIRouter(prefix="/auth", tags=["auth"], responses=problems.declared(404))
callback = APIRouter(tags=["auth"])
_commands = APIRouter(responses=problems.declared(400, 409, 413, 502))

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{0}</title><h1>{0}</h1><p>{1}</p></html>"""
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_logger = logging.getLogger("legate")


class Values(Command):
    values: dict[str, str] = Field(description="Such as `api_key`. `ENV:NAME` is refused.")

    def literal(self) -> dict[str, str]:
        """Return the values. `ENV:NAME` is refused: it could leak any variable of the server."""
        if any(value.strip().startswith(ENV) for value in self.values.values()):
            raise HTTPException(422, f"{ENV}NAME can be set only on the server's own machine")
        return as_keywords(self.values)


class NewCredential(Values):
    name: str
    type: str


class NewScheme(Command):
    name: str
    type: str
    options: dict[str, Json] = {}


class NewMapping(Command):
    pattern: str
    credential: str
    scheme: str | None = None
    regex: bool = False
    agent: str | None = None


class ForUser(Command):
    user_id: str | None = None


class CredentialTrial(ForUser):
    url: str | None = Field(None, description="One to which the credential is mapped.")
    agent: str | None = None


class NewConsent(ForUser):
    scheme: str | None = None


class ConsentLink(BaseModel):
    url: str


class Deletion(Parameters):
    with_mappings: bool = Field(False, description="Also delete the mappings that use it.")


@router.get("/status", dependencies=[NO_QUERY])
def get_auth_status(legate: App) -> AuthStatus:
    return legate.auth.status()


@router.get("/credentials")
def list_credentials(legate: App, paging: ByName) -> Listing[Credential]:
    return Listing.by_name(legate.auth.credentials(), paging)


@router.get("/credentials/{name}", dependencies=[NO_QUERY])
def get_credential(legate: App, name: str) -> Credential:
    return legate.auth.credential(name)


@_commands.post("/credentials", status_code=201, dependencies=[NO_QUERY])
async def create_credential(legate: App, asked: NewCredential) -> Credential:
    return await legate.auth.create_credential_async(asked.name, asked.type, **asked.literal())


@_commands.post("/credentials/{name}/rotate", dependencies=[NO_QUERY])
async def rotate_credential(legate: App, name: str, asked: Values) -> Credential:
    """Replace these values. The old ones, and its tokens, are destroyed."""
    return await legate.auth.rotate_credential_async(name, **asked.literal())


@_commands.post("/credentials/{name}/test", dependencies=[NO_QUERY])
async def check_credential(
    legate: App, name: str, asked: CredentialTrial | None = None
) -> CredentialCheck:
    """Get its token, and with a `url` send it there in a GET."""
    # A client must not have a secret sent wherever it likes without leaving a record.
    return await legate.auth.test_credential_async(name, **dict(asked or ()), mapped_only=True)


@_commands.post("/credentials/{name}/consent", dependencies=[NO_QUERY])
async def start_consent(legate: App, name: str, asked: NewConsent | None = None) -> ConsentLink:
    """The URL at which a user consents."""
    return ConsentLink(url=await legate.auth.start_consent_async(name, **dict(asked or ())))


@_commands.post("/credentials/{name}/revoke", status_code=204, dependencies=[NO_QUERY])
async def revoke_consent(legate: App, name: str, asked: ForUser | None = None) -> None:
    """Destroy a user's tokens."""
    await legate.auth.revoke_consent_async(name, **dict(asked or ()))


@_commands.delete("/credentials/{name}", status_code=204)
async def delete_credential(
    legate: App, name: str, asked: Annotated[Deletion, Query()], _: NoBody = None
) -> None:
    """Destroy its values and its tokens."""
    await legate.auth.delete_credential_async(name, with_mappings=asked.with_mappings)


@router.get("/schemes")
def list_schemes(legate: App, paging: ByName) -> Listing[Scheme]:
    return Listing.by_name(legate.auth.schemes(), paging)


@router.get("/schemes/{name}", dependencies=[NO_QUERY])
def get_scheme(legate: App, name: str) -> Scheme:
    return legate.auth.scheme(name)


@_commands.post("/schemes", status_code=201, dependencies=[NO_QUERY])
async def create_scheme(legate: App, asked: NewScheme) -> Scheme:
    return await legate.auth.create_scheme_async(
        asked.name, asked.type, **as_keywords(asked.options)
    )


@_commands.delete("/schemes/{name}", status_code=204)
async def delete_scheme(
    legate: App, name: str, asked: Annotated[Deletion, Query()], _: NoBody = None
) -> None:
    await legate.auth.delete_scheme_async(name, with_mappings=asked.with_mappings)


@router.get("/mappings")
def list_mappings(legate: App, paging: Paged) -> Listing[UrlMapping]:
    """Oldest first. A mapping's index is its place here, from 0."""
    return Listing.by_place(legate.auth.mappings(), paging)


@_commands.post("/mappings", status_code=201, dependencies=[NO_QUERY])
async def create_mapping(legate: App, asked: NewMapping) -> UrlMapping:
    return await legate.auth.create_mapping_async(**dict(asked))


@_commands.delete("/mappings/{index}", dependencies=[NO_QUERY])
async def delete_mapping(legate: App, index: int, _: NoBody = None) -> UrlMapping:
    return await legate.auth.delete_mapping_async(index)


router.include_router(_commands)


@callback.get("/auth/callback", include_in_schema=False)
async def finish_consent(legate: App, request: Request, later: BackgroundTasks) -> HTMLResponse:
    """Take a provider's redirect. The browser has no token, so the one-time `state` admits it."""
    try:
        with acting_as("consent"):
            consent = await legate.auth.finish_consent_async(f"?{request.url.query}", resume=False)
    except ConsentAnswered as earlier:
        title = "Access was granted" if earlier.granted else "Access was refused"
        return _html(200, title, "This link has been used already. You can close this page.")
    except (ConfigurationError, NotFoundError) as error:
        return _html(400, "This link does not work", str(error))
    except ToolAuthError as error:
        _logger.warning("a consent failed: %s", error)
        return _html(502, "The consent could not be completed", str(error))
    later.add_task(_continue_runs, legate, consent)
    title = "Access is granted" if consent.granted else "Access is refused"
    return _html(200, title, "You can close this page.")


async def _continue_runs(legate: Legate, consent: Consent) -> None:
    with acting_as("consent"):
        consent = await legate.auth.resume_runs_async(consent)
    for run in consent.runs:
        if run.status == "suspended" and run.error_message:
            _logger.warning("session %r: %s", run.session_id, run.error_message)


def _html(status: int, title: str, text: str) -> HTMLResponse:
    return HTMLResponse(_PAGE.format(title, html.escape(text)), status, _PAGE_HEADERS)
