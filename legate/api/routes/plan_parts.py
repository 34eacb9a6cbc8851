"""What plans are made of: resources and their types, invariants and actions."""

from typing import Annotated

from fastapi import APIRouter, Query

from legate.api import problems
from legate.api.access import App
from legate.api.names import Segment
from legate.api.paging import ByName, Listing, Paging
from legate.api.routes.plans import PlanTerms
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.plans.actions import ActionRow
from legate.application.plans.invariants import InvariantRow
from legate.application.plans.resources import TypeRow
from legate.domain.change_plan.invariants import InvariantScope
from legate.domain.change_plan.resources import Resource
from legate.domain.values import Json

router = APIRouter(tags=["plans"], responses=problems.declared(404))
_changes = APIRouter(dependencies=[NO_QUERY], responses=problems.declared(409, 413))


class NewResource(Command):
    name: str
    type: str
    location: str
    fields: dict[str, Json] = {}
    depends_on: list[str] = []
    replace: bool = False


class NewType(Command):
    name: str
    parents: list[str] = []
    fields: dict[str, Json] = {}


class NewInvariant(Command):
    text: str
    check: str | None = None
    scope: InvariantScope | None = None
    action: str | None = None
    plan: str | None = None
    non_overridable: bool = False


class NewAction(PlanTerms):
    goal: str
    defaults: dict[str, str] = {}


class InvariantFilters(Paging):
    plan: str | None = None


@router.get("/resources")
def list_resources(legate: App, paging: ByName) -> Listing[Resource]:
    """List resources by name, with the fields that they inherit."""
    return Listing.by_name(legate.resources.list(), paging)


@router.get("/resources/{name}", dependencies=[NO_QUERY])
def get_resource(legate: App, name: Segment) -> Resource:
    """Get a resource, with the fields that it inherits."""
    return legate.resources.get(name)


@_changes.post("/resources", status_code=201)
async def add_resource(legate: App, asked: NewResource) -> Resource:
    """Register a resource. A path is one on the server's machine."""
    return await legate.resources.add_async(**dict(asked))


@_changes.delete("/resources/{name}", status_code=204)
async def remove_resource(legate: App, name: Segment, _: NoBody = None) -> None:
    """Unregister a resource. Its contents are not touched."""
    await legate.resources.remove_async(name)


@router.get("/resource-types")
def list_resource_types(legate: App, paging: ByName) -> Listing[TypeRow]:
    """List types by name, with their merged fields."""
    return Listing.by_name(legate.resources.types(), paging)


@_changes.post("/resource-types", status_code=201)
async def add_resource_type(legate: App, asked: NewType) -> TypeRow:
    """Define a type from its parents and its own fields."""
    return await legate.resources.add_type_async(**dict(asked))


@_changes.delete("/resource-types/{name}", status_code=204)
async def remove_resource_type(legate: App, name: Segment, _: NoBody = None) -> None:
    """Remove a type that nothing uses."""
    await legate.resources.remove_type_async(name)


@router.get("/invariants")
def list_invariants(
    legate: App, filters: Annotated[InvariantFilters, Query()]
) -> Listing[InvariantRow]:
    """List all invariants, or those that cover a plan."""
    return Listing.by_place(legate.invariants.list(plan=filters.plan), filters)


@_changes.post("/invariants", status_code=201)
async def add_invariant(legate: App, asked: NewInvariant) -> InvariantRow:
    """Add an invariant to an action, a plan, the project, or the global scope."""
    return await legate.invariants.add_async(**dict(asked))


@_changes.delete("/invariants/{id}", status_code=204)
async def remove_invariant(legate: App, id: Segment, _: NoBody = None) -> None:
    """Remove an invariant. Plans stop enforcing it at their next gate."""
    await legate.invariants.remove_async(id)


@router.get("/actions")
def list_actions(legate: App, paging: ByName) -> Listing[ActionRow]:
    """List actions by name."""
    return Listing.by_name(legate.actions.list(), paging)


@_changes.put("/actions/{name}")
async def save_action(legate: App, name: Segment, asked: NewAction) -> ActionRow:
    """Create an action, or replace it."""
    return await legate.actions.save_async(name, **asked.given())


@_changes.delete("/actions/{name}", status_code=204)
async def remove_action(legate: App, name: Segment, _: NoBody = None) -> None:
    """Remove an action. Plans that were made from it stay as they are."""
    await legate.actions.remove_async(name)


router.include_router(_changes)
