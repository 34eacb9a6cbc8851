"""Agents' definitions. An agent's `ETag` is the version of its definition."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Header, HTTPException, Path, Query, Response
from pydantic import BeforeValidator, Field

from legate.api import problems
from legate.api.access import App
from legate.api.commands import NO_QUERY, Command, NoBody, Parameters
from legate.api.paging import Listing, Paging, PagingByName
from legate.api.paths import Segment
from legate.api.service import Serving
from legate.api.threads import on_own_thread
from legate.application.agents import AgentRow, Agents, VersionRow, define, provided
from legate.application.app import Legate
from legate.domain.agents import AgentDefinition
from legate.domain.definition import Definition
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
def list_agents(legate: App, paging: Annotated[PagingByName, Query()]) -> Listing[AgentRow]:
    """The agents, by name."""
    return Listing.by_name(legate.agents.list(), paging)


@router.post(
    "",
    status_code=201,
    dependencies=[NO_QUERY],
    responses={201: _TAGGED, **problems.declared(409, 413)},
)
def create_agent(legate: App, response: Response, keys: Keys) -> AgentRow:
    """Save a definition under a name that no agent has."""
    definition = Definition.parse(keys, "the definition")

    def is_new(agent: AgentDefinition) -> None:
        if agent.exists:
            raise HTTPException(409, f"there is already an agent {agent.name!r}")

    return _saved(legate, response, is_new, lambda agents: define(agents, definition))


@_one.get("", dependencies=[NO_QUERY], responses={200: _TAGGED})
def get_agent(legate: App, response: Response, name: AgentName) -> AgentRow:
    """An agent's definition, and whether it takes runs."""
    return _tagged(response, legate.agents.status(name))


@_one.get("/history")
def list_versions(
    legate: App, name: AgentName, paging: Annotated[Paging, Query()]
) -> Listing[VersionRow]:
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
def replace_agent(
    legate: App, response: Response, name: AgentName, keys: Keys, if_match: IfMatch = None
) -> AgentRow:
    """Create an agent, or replace its whole definition."""
    definition = Definition.parse(_named(name, keys), f"agent {name!r}")
    return _saved(legate, response, _matching(if_match), lambda agents: define(agents, definition))


@_commands.patch("", responses={200: _TAGGED, 201: _TAGGED})
def save_agent(
    legate: App,
    response: Response,
    name: AgentName,
    keys: Annotated[dict[str, Json], Body()],
    if_match: IfMatch = None,
) -> AgentRow:
    """Create an agent, or change these keys, such as `budget.run_steps`. Null is the default."""
    keys = _named(name, keys)
    return _saved(legate, response, _matching(if_match), lambda agents: agents.save(**keys))


@_commands.delete("", status_code=204)
def delete_agent(legate: App, name: AgentName, if_match: IfMatch = None, _: NoBody = None) -> None:
    """Its sessions and its history stay."""
    provided(legate.agents, _matching(if_match)).delete(name)


@_commands.post("/rollback", responses={200: _TAGGED})
def rollback_agent(
    legate: App, response: Response, name: AgentName, asked: Rollback, if_match: IfMatch = None
) -> AgentRow:
    """Save an earlier version's definition as the newest."""
    agents = provided(legate.agents, _matching(if_match))
    return _tagged(response, agents.rollback(name, asked.version))


@_commands.post("/start", responses={200: _TAGGED, **problems.declared(502)})
@on_own_thread
def start_agent(
    legate: App,
    service: Serving,
    response: Response,
    name: AgentName,
    if_match: IfMatch = None,
    _: NoBody = None,
) -> AgentRow:
    """Check that the agent loads and connects, and let it take runs."""
    started = provided(legate.agents, _matching(if_match)).start(name)
    service.dispatcher.look_again()
    return _tagged(response, started)


@_commands.post("/stop", responses={200: _TAGGED})
def stop_agent(
    legate: App, response: Response, name: AgentName, if_match: IfMatch = None, _: NoBody = None
) -> AgentRow:
    """Refuse new runs of the agent, in every process."""
    return _tagged(response, provided(legate.agents, _matching(if_match)).stop(name))


router.include_router(_one)
router.include_router(_commands)


def _named(name: str, keys: dict[str, Json]) -> dict[str, Json]:
    if keys.get("name", name) != name:
        raise HTTPException(422, f"name: the path has {name!r}, and an agent cannot be renamed")
    return keys | {"name": name}


def _matching(if_match: str | None) -> Callable[[AgentDefinition], None]:
    def check(agent: AgentDefinition) -> None:
        if if_match is None:
            return
        if not agent.exists:
            raise HTTPException(412, f"If-Match is given, but there is no agent {agent.name!r}")
        tag = _tag(agent.current.version)
        if not {"*", tag} & {each.strip() for each in if_match.split(",")}:
            raise HTTPException(412, f"agent {agent.name!r} has the ETag {tag} now; read it again")

    return check


def _saved(
    legate: Legate,
    response: Response,
    precondition: Callable[[AgentDefinition], None],
    save: Callable[[Agents], AgentRow],
) -> AgentRow:
    def check(agent: AgentDefinition) -> None:
        precondition(agent)
        response.status_code = 200 if agent.exists else 201

    try:
        return _tagged(response, save(provided(legate.agents, check)))
    except NotFoundError as error:  # The body names it. A 404 would blame the path.
        raise HTTPException(422, str(error)) from None


def _tagged(response: Response, row: AgentRow) -> AgentRow:
    response.headers["ETag"] = _tag(row.version)
    return row


def _tag(version: int) -> str:
    return f'"{version}"'
