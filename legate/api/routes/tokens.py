"""Who may call the server."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from legate.api import problems
from legate.api.access import App, needs
from legate.api.commands import NO_QUERY, Command, NoBody
from legate.api.paging import Listing, PagingByName
from legate.api.paths import Segment
from legate.api.service import Serving
from legate.application.principals import IssuedToken, TokenRow
from legate.domain.principals import Role

router = APIRouter(tags=["tokens"])


class Me(BaseModel):
    actor: str
    role: Role


class NewToken(Command):
    name: str
    role: Role


@router.get("/me", dependencies=[NO_QUERY])
def get_me(service: Serving, request: Request) -> Me:
    """The token's role, and the actor that its commands are recorded under."""
    return Me(**service.guard.check(request)._asdict())


@router.get("/tokens", openapi_extra=needs("admin"))
def list_tokens(legate: App, paging: Annotated[PagingByName, Query()]) -> Listing[TokenRow]:
    """The stored tokens by name, without their secrets."""
    return Listing.by_name(legate.tokens.list(), paging)


@router.post(
    "/tokens", status_code=201, dependencies=[NO_QUERY], responses=problems.declared(409, 413)
)
def create_token(legate: App, response: Response, asked: NewToken) -> IssuedToken:
    """Make a token. It is not shown again."""
    response.headers["Cache-Control"] = "no-store"
    return legate.tokens.create(asked.name, asked.role)


@router.delete(
    "/tokens/{name}",
    status_code=204,
    dependencies=[NO_QUERY],
    responses=problems.declared(404, 413),
)
def revoke_token(legate: App, name: Segment, _: NoBody = None) -> None:
    """Refuse a token from the next request on."""
    legate.tokens.revoke(name)
