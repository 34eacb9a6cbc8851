"""Agents' definitions. An agent's `ETag` is the version of its definition."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Header, HTTPException, Path, Query, Response
from pydantic import BeforeValidator, Field

from legate.api import problems
from legate.api.access import App, Serving
from legate.api.names import Segment
from legate.api.paging import ByName, Listing, Paged
from legate.api.schemas import NO_QUERY, Command, NoBody, Parameters
from legate.application.agents.service import AgentRow, Precondition, VersionRow
from legate.domain.agent.aggregate import AgentDefinition
from legate.domain.agent.definition import Definition
from legate.domain.errors import NotFoundError
from legate.domain.values import Json

router = APIRouter(prefix="/agents", tags=["agents"])
_one = APIRouter(prefix="/{name}", responses=problems.declared(404))
_commands = APIRouter(
    prefix="/{name}", dependencies=[NO_QUERY], responses=problems.declared(404, 409, 412, 413)
)

_MEDIA_TYPES = {"yaml": "application/yaml", "json": "application/json", "mermaid": "text/plain"}
_TEXT = {"schema": {"type": "string"}}
_DEFINITION = {"schema": {"type": "object", "description": "The same as in JSON."}}
_TAGGED: dict[str, Any] = {
    "model": AgentRow,
    "headers": {"ETag": {"description": "For `If-Match`.", "schema": {"type": "string"}}},
}

AgentName = Annotated[Segment, Path(description="The `/` of a namespace is written `%2F`.")]
IfMatch = Annotated[str | None, Header(description="Act only if the agent has this `ETag`.")]
# Left to `Definition.parse`, which takes a file's short forms and gives its errors.
Keys = Annotated[
    dict[str, Json], BeforeValidator(lambda keys: keys, json_schema_input_type=Definition), Body()
]


class ExportFormat(Parameters):
    format: Literal["yaml", "json", "mermaid"] = "yaml"


class Rollback(Command):
    version: int = Field(ge=1, description="The version to restore.")


@router.get("")
def list_agents(legate: App, paging: ByName) -> Listing[AgentRow]:
    """The agents, by name."""
    return Listing.by_name(legate.agents.list(), paging)


@router.post(
    "",
    status_code=201,
    dependencies=[NO_QUERY],
    responses={201: _TAGGED, **problems.declared(409, 413)},
)
async def create_agent(legate: App, response: Response, keys: Keys) -> AgentRow:
    """Save a definition under a name that no agent has."""
    definition = Definition.parse(keys, "the definition")

    def is_new(agent: AgentDefinition) -> None:
        if agent.exists:
            raise HTTPException(409, f"there is already an agent {agent.name!r}")

    return await _saved(response, is_new, partial(legate.agents.define_async, definition))


@_one.get("", dependencies=[NO_QUERY], responses={200: _TAGGED})
def get_agent(legate: App, response: Response, name: AgentName) -> AgentRow:
    """An agent's definition, and whether it takes runs."""
    return _tagged(response, legate.agents.status(name))


@_one.get("/history")
def list_versions(legate: App, name: AgentName, paging: Paged) -> Listing[VersionRow]:
    """Every version, oldest first. A deleted agent keeps its history."""
    return Listing.by_place(legate.agents.history(name), paging)


@_one.get(
    "/export",
    response_model=Definition,
    responses={200: {"content": {"application/yaml": _DEFINITION, "text/plain": _TEXT}}},
)
def export_agent(legate: App, name: AgentName, asked: Annotated[ExportFormat, Query()]) -> Response:
    """The definition as a file would have it, or a Mermaid flowchart of the agent's team."""
    return Response(legate.agents.export(name, asked.format), media_type=_MEDIA_TYPES[asked.format])


@_commands.put("", responses={200: _TAGGED, 201: _TAGGED})
async def replace_agent(
    legate: App, response: Response, name: AgentName, keys: Keys, if_match: IfMatch = None
) -> AgentRow:
    """Create an agent, or replace its whole definition."""
    definition = Definition.parse(_named(name, keys), f"agent {name!r}")
    save = partial(legate.agents.define_async, definition)
    return await _saved(response, _matching(if_match), save)


@_commands.patch("", responses={200: _TAGGED, 201: _TAGGED})
async def save_agent(
    legate: App,
    response: Response,
    name: AgentName,
    keys: Annotated[dict[str, Json], Body()],
    if_match: IfMatch = None,
) -> AgentRow:
    """Create an agent, or change these keys, such as `budget.run_steps`. Null is the default."""
    save = partial(legate.agents.update_async, name, _named(name, keys))
    return await _saved(response, _matching(if_match), save)


@_commands.delete("", status_code=204)
async def delete_agent(
    legate: App, name: AgentName, if_match: IfMatch = None, _: NoBody = None
) -> None:
    """Delete an agent. Its sessions and its history stay."""
    await legate.agents.delete_async(name, precondition=_matching(if_match))


@_commands.post("/rollback", responses={200: _TAGGED})
async def rollback_agent(
    legate: App, response: Response, name: AgentName, asked: Rollback, if_match: IfMatch = None
) -> AgentRow:
    """Save an earlier version's definition as the newest."""
    row = await legate.agents.rollback_async(name, asked.version, precondition=_matching(if_match))
    return _tagged(response, row)


@_commands.post("/start", responses={200: _TAGGED, **problems.declared(502)})
async def start_agent(
    legate: App,
    service: Serving,
    response: Response,
    name: AgentName,
    if_match: IfMatch = None,
    _: NoBody = None,
) -> AgentRow:
    """Check that the agent loads and connects, and let it take runs."""
    started = await legate.agents.start_async(name, precondition=_matching(if_match))
    service.dispatcher.look_again()
    return _tagged(response, started)


@_commands.post("/stop", responses={200: _TAGGED})
async def stop_agent(
    legate: App, response: Response, name: AgentName, if_match: IfMatch = None, _: NoBody = None
) -> AgentRow:
    """Refuse new runs of the agent, in every process."""
    return _tagged(response, await legate.agents.stop_async(name, precondition=_matching(if_match)))


router.include_router(_one)
router.include_router(_commands)


def _named(name: str, keys: dict[str, Json]) -> dict[str, Json]:
    if keys.get("name", name) != name:
        raise HTTPException(422, f"name: the path has {name!r}, and an agent cannot be renamed")
    return keys | {"name": name}


def _matching(if_match: str | None) -> Precondition:
    def check(agent: AgentDefinition) -> None:
        if if_match is None:
            return
        if not agent.exists:
            raise HTTPException(412, f"If-Match is given, but there is no agent {agent.name!r}")
        tag = _tag(agent.current.version)
        if not {"*", tag} & {each.strip() for each in if_match.split(",")}:
            raise HTTPException(412, f"agent {agent.name!r} has the ETag {tag} now; read it again")

    return check


async def _saved(
    response: Response, precondition: Precondition, save: Callable[..., Awaitable[AgentRow]]
) -> AgentRow:
    """Run a command that saves an agent, and answer 201 if it made a new one."""

    def check(agent: AgentDefinition) -> None:
        precondition(agent)
        response.status_code = 200 if agent.exists else 201

    try:
        return _tagged(response, await save(precondition=check))
    except NotFoundError as error:  # The body names it. A 404 would blame the path.
        raise HTTPException(422, str(error)) from None


def _tagged(response: Response, row: AgentRow) -> AgentRow:
    response.headers["ETag"] = _tag(row.version)
    return row


def _tag(version: int) -> str:
    return f'"{version}"'
