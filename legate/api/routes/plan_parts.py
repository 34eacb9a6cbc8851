"""What plans are made of: resources and their types, invariants and actions."""

from typing import Annotated

from fastapi import APIRouter, Query

from legate.api import problems
from legate.api.access import App
from legate.api.commands import NO_QUERY, Command, NoBody
from legate.api.paging import Listing, Paging, PagingByName
from legate.api.paths import Segment
from legate.api.routes.plans import PlanTerms
from legate.application.plans.actions import ActionRow
from legate.application.plans.invariants import InvariantRow
from legate.application.plans.resources import TypeRow
from legate.domain.invariants import InvariantScope
from legate.domain.resources import Resource
from legate.domain.values import Json

router = APIRouter(tags=["plans"], responses=problems.declared(404))
_changes = APIRouter(dependencies=[NO_QUERY], responses=problems.declared(409, 413))

ByName = Annotated[PagingByName, Query()]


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
    """By name, with the fields that they inherit."""
    return Listing.by_name(legate.resources.list(), paging)


@router.get("/resources/{name}", dependencies=[NO_QUERY])
def get_resource(legate: App, name: Segment) -> Resource:
    """With the fields that it inherits."""
    return legate.resources.get(name)


@_changes.post("/resources", status_code=201)
def add_resource(legate: App, asked: NewResource) -> Resource:
    """Register a resource. A path is one on the server's machine."""
    return legate.resources.add(**dict(asked))


@_changes.delete("/resources/{name}", status_code=204)
def remove_resource(legate: App, name: Segment, _: NoBody = None) -> None:
    """Take it out of the registry. The thing itself is not touched."""
    legate.resources.remove(name)


@router.get("/resource-types")
def list_resource_types(legate: App, paging: ByName) -> Listing[TypeRow]:
    """By name, with their merged fields."""
    return Listing.by_name(legate.resources.types(), paging)


@_changes.post("/resource-types", status_code=201)
def add_resource_type(legate: App, asked: NewType) -> TypeRow:
    """Define a type from its parents and its own fields."""
    return legate.resources.add_type(**dict(asked))


@_changes.delete("/resource-types/{name}", status_code=204)
def remove_resource_type(legate: App, name: Segment, _: NoBody = None) -> None:
    """Remove a type that nothing uses."""
    legate.resources.remove_type(name)


@router.get("/invariants")
def list_invariants(
    legate: App, filters: Annotated[InvariantFilters, Query()]
) -> Listing[InvariantRow]:
    """All, or those that cover a plan."""
    return Listing.by_place(legate.invariants.list(plan=filters.plan), filters)


@_changes.post("/invariants", status_code=201)
def add_invariant(legate: App, asked: NewInvariant) -> InvariantRow:
    """For an action, a plan, the project, or all."""
    return legate.invariants.add(**dict(asked))


@_changes.delete("/invariants/{id}", status_code=204)
def remove_invariant(legate: App, id: Segment, _: NoBody = None) -> None:
    """It no longer holds from each plan's next transition."""
    legate.invariants.remove(id)


@router.get("/actions")
def list_actions(legate: App, paging: ByName) -> Listing[ActionRow]:
    """By name."""
    return Listing.by_name(legate.actions.list(), paging)


@_changes.put("/actions/{name}")
def save_action(legate: App, name: Segment, asked: NewAction) -> ActionRow:
    """Create an action, or replace it."""
    return legate.actions.save(name, **asked.given())


@_changes.delete("/actions/{name}", status_code=204)
def remove_action(legate: App, name: Segment, _: NoBody = None) -> None:
    """Plans that were made from it stay as they are."""
    legate.actions.remove(name)


router.include_router(_changes)
