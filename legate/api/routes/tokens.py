"""Who may call the server."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import App, guard_of, needs
from legate.api.names import Segment
from legate.api.paging import Listing, PagingByName
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.api_tokens import IssuedToken, TokenRow
from legate.domain.api_tokens import Role

router = APIRouter(tags=["tokens"])


class Me(BaseModel):
    actor: str
    role: Role


class _TokenQuery(PagingByName):
    user_id: str | None = Field(None, description="Only this user's, unnamed ones too.")


class NewToken(Command):
    name: str | None = Field(None, description="A token of the role `user` needs none.")
    role: Role
    user_id: str | None = Field(None, description="For the role `user`: whom it stands for.")
    agents: list[str] = Field([], description="For the role `user`: those that it may talk to.")
    expires_seconds: int | None = Field(
        None, gt=0, le=10**9, description="How long it lasts. The role `user` needs this."
    )


@router.get("/me", dependencies=[NO_QUERY])
def get_me(request: Request) -> Me:
    """The token's role, and the actor that its commands are recorded under."""
    visitor = guard_of(request).check(request)
    return Me(actor=visitor.actor, role=visitor.role)


@router.get("/tokens", openapi_extra=needs("admin"))
def list_tokens(legate: App, query: Annotated[_TokenQuery, Query()]) -> Listing[TokenRow]:
    """The named tokens, or one user's, by name, without their secrets."""
    return Listing.by_name(legate.tokens.list(user_id=query.user_id), query)


@router.post(
    "/tokens", status_code=201, dependencies=[NO_QUERY], responses=problems.declared(409, 413)
)
async def create_token(legate: App, response: Response, asked: NewToken) -> IssuedToken:
    """Make a token. It is not shown again."""
    response.headers["Cache-Control"] = "no-store"
    expires = timedelta(seconds=asked.expires_seconds) if asked.expires_seconds else None
    return await legate.tokens.create_async(
        asked.name, asked.role, user_id=asked.user_id, agents=asked.agents, expires=expires
    )


@router.delete(
    "/tokens/{name}",
    status_code=204,
    dependencies=[NO_QUERY],
    responses=problems.declared(404, 413),
)
async def revoke_token(legate: App, name: Segment, _: NoBody = None) -> None:
    """Refuse a token from the next request on."""
    await legate.tokens.revoke_async(name)
