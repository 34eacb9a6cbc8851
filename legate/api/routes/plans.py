"""Change plans. A step returns when it has ended, or waits for a person."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import App, needs
from legate.api.commands import NO_QUERY, Command, NoBody
from legate.api.paging import Listing, Paging
from legate.api.service import Serving
from legate.api.threads import on_own_thread
from legate.application.plans.reading import DecisionRow, PlanDetail, PlanRow
from legate.domain.actions import Check, Criterion, PlanBudget
from legate.domain.change_plans import PlanStatus
from legate.domain.limits import Dollars
from legate.domain.values import Count, canonical

router = APIRouter(prefix="/plans", tags=["plans"])
_one = APIRouter(
    prefix="/{plan_id}", dependencies=[NO_QUERY], responses=problems.declared(404, 409, 413, 502)
)

PlanId = Annotated[str, Path(pattern=r"^[0-9a-f]{12}$", description="The whole id.")]
_OPERATOR = needs("operator")


class PlanFilters(Paging):
    status: PlanStatus | None = None


class PlanTerms(Command):
    agent: str | None = None
    resources: list[str] = []
    checks: list[str | Check] = Field([], description="Commands, or `sql: QUERY`.")
    done: list[str | Criterion] = Field([], description="The definition of done.")
    read_only: bool = False
    budget: PlanBudget | None = None

    def given(self) -> dict[str, Any]:
        return dict(canonical(super().given()))


class NewPlan(PlanTerms):
    """Give a `goal`, or an `action`. Commands and invariants take an admin."""

    goal: str | None = None
    action: str | None = None
    arguments: dict[str, str] = {}
    invariants: list[str | Criterion] = []


class Correction(Command):
    decision: int = Field(description="Its number.")
    text: str
    reason: str = ""


class PlanApproval(Command):
    digest: str = Field(description="Of the diff that was reviewed.")
    ticked: list[int] = Field([], description="Items of the definition of done, by number.")


class Rejection(Command):
    reason: str = ""


class PlanDiff(BaseModel):
    id: str
    digest: str | None
    diff: str


class BudgetChange(Command):
    steps: Count | None = None
    tokens: Count | None = None
    cost: Dollars | None = None


@router.get("")
def list_plans(legate: App, filters: Annotated[PlanFilters, Query()]) -> Listing[PlanRow]:
    """The newest first."""
    return Listing.of(legate.plans.list(**dict(filters)))


@router.post(
    "",
    status_code=201,
    dependencies=[NO_QUERY],
    responses=problems.declared(404, 409, 413),
    openapi_extra=_OPERATOR,
)
def create_plan(service: Serving, request: Request, asked: NewPlan) -> PlanDetail:
    """Record a goal. Nothing runs yet."""
    commands = asked.checks or any(getattr(item, "check", None) for item in asked.done)
    if commands or asked.invariants:  # An invariant can override one that is enforced.
        service.guard.check(request, "admin")
    return service.legate.plans.create(**asked.given())


@_one.get("")
def get_plan(legate: App, plan_id: PlanId) -> PlanDetail:
    """Its status, decisions, checks and cost."""
    return legate.plans.get(plan_id)


@_one.get("/diff")
def get_plan_diff(legate: App, plan_id: PlanId) -> PlanDiff:
    """What applying it changes."""
    digest = legate.plans.get(plan_id).digest
    return PlanDiff(id=plan_id, digest=digest, diff=legate.plans.diff(plan_id))


@_one.get("/tree")
def get_plan_tree(legate: App, plan_id: PlanId) -> Listing[DecisionRow]:
    """Every decision, each after its parent."""
    return Listing(items=legate.plans.get(plan_id).decisions, next_cursor=None)


@_one.post("/strategize", openapi_extra=_OPERATOR)
@on_own_thread
def strategize_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Have the agent decide on the operations."""
    return legate.plans.strategize(plan_id)


@_one.post("/execute", openapi_extra=_OPERATOR)
@on_own_thread
def execute_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Do in the sandbox what is left to do, and run the checks."""
    return legate.plans.execute(plan_id)


@_one.post("/correct", openapi_extra=_OPERATOR)
@on_own_thread
def correct_plan(legate: App, plan_id: PlanId, asked: Correction) -> PlanDetail:
    """Replace a decision, and redo it and those that follow."""
    return legate.plans.correct(plan_id, **dict(asked))


@_one.post("/check", openapi_extra=_OPERATOR)
@on_own_thread
def check_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Run the checks again."""
    return legate.plans.check(plan_id)


@_one.post("/rebase", openapi_extra=_OPERATOR)
@on_own_thread
def rebase_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Put it on top of a base that has moved."""
    return legate.plans.rebase(plan_id)


@_one.post("/apply", openapi_extra=_OPERATOR)
@on_own_thread
def apply_plan(legate: App, plan_id: PlanId, asked: PlanApproval) -> PlanDetail:
    """Make the change real. A gate that stays shut gives 409."""
    return legate.plans.apply(plan_id, **dict(asked))


@_one.post("/reject", openapi_extra=_OPERATOR)
@on_own_thread
def reject_plan(legate: App, plan_id: PlanId, asked: Rejection | None = None) -> PlanDetail:
    """End it, and remove its sandbox."""
    return legate.plans.reject(plan_id, **dict(asked or ()))


@_one.post("/rollback", openapi_extra=_OPERATOR)
@on_own_thread
def rollback_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Take it back, unless that would overwrite a later edit."""
    return legate.plans.rollback(plan_id)


@_one.patch("/budget")
@on_own_thread
def set_plan_budget(legate: App, plan_id: PlanId, limits: BudgetChange) -> PlanDetail:
    """Change the limits that are given. Null lifts one."""
    return legate.plans.set_budget(plan_id, limits.given())


@_one.delete("", status_code=204)
@on_own_thread
def delete_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> None:
    """Erase a plan that has ended, with its sessions."""
    legate.plans.delete(plan_id)


router.include_router(_one)
