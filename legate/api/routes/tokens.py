"""Who may call the server."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from legate.api import problems
from legate.api.access import App, guard_of, needs
from legate.api.names import Segment
from legate.api.paging import ByName, Listing
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.api_tokens import IssuedToken, TokenRow
from legate.domain.api_tokens import Role

router = APIRouter(tags=["tokens"])


class Me(BaseModel):
    actor: str
    role: Role


class NewToken(Command):
    name: str
    role: Role


@router.get("/me", dependencies=[NO_QUERY])
def get_me(request: Request) -> Me:
    """The token's role, and the actor that its commands are recorded under."""
    return Me(**guard_of(request).check(request)._asdict())


@router.get("/tokens", openapi_extra=needs("admin"))
def list_tokens(legate: App, paging: ByName) -> Listing[TokenRow]:
    """The stored tokens by name, without their secrets."""
    return Listing.by_name(legate.tokens.list(), paging)


@router.post(
    "/tokens", status_code=201, dependencies=[NO_QUERY], responses=problems.declared(409, 413)
)
async def create_token(legate: App, response: Response, asked: NewToken) -> IssuedToken:
    """Make a token. It is not shown again."""
    response.headers["Cache-Control"] = "no-store"
    return await legate.tokens.create_async(asked.name, asked.role)


@router.delete(
    "/tokens/{name}",
    status_code=204,
    dependencies=[NO_QUERY],
    responses=problems.declared(404, 413),
)
async def revoke_token(legate: App, name: Segment, _: NoBody = None) -> None:
    """Refuse a token from the next request on."""
    await legate.tokens.revoke_async(name)
