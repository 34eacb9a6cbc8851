"""Change plans. A step returns when it has ended, or waits for a person."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request
from pydantic import BaseModel, Field

from legate.api import problems
from legate.api.access import App, guard_of, needs
from legate.api.paging import Listing, Paging
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.plans.queries import DecisionRow, DoneRow, PlanDetail
from legate.domain.change_plan.actions import Check, Criterion, PlanBudget
from legate.domain.change_plan.aggregate import PlanStatus
from legate.domain.limits import Dollars
from legate.domain.values import Count, canonical
from legate.projections.records import PlanRow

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
    """Give a `goal`, or an `action`. Checks and invariants need the admin role."""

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
    ticked: list[int] = Field([], description="Items of `done`, the final ones too, by number.")


class Rejection(Command):
    reason: str = ""


class PlanDiff(BaseModel):
    id: str
    digest: str | None
    diff: str
    final: list[DoneRow] = Field(description="What cannot be rolled back. Each needs its tick.")


class BudgetChange(Command):
    steps: Count | None = None
    tokens: Count | None = None
    cost: Dollars | None = None


@router.get("")
def list_plans(legate: App, filters: Annotated[PlanFilters, Query()]) -> Listing[PlanRow]:
    """List plans, the newest first."""
    return Listing.of(legate.plans.list(**dict(filters)))


@router.post(
    "",
    status_code=201,
    dependencies=[NO_QUERY],
    responses=problems.declared(404, 409, 413),
    openapi_extra=_OPERATOR,
)
async def create_plan(legate: App, request: Request, asked: NewPlan) -> PlanDetail:
    """Record a goal. Nothing runs yet."""
    commands = asked.checks or any(getattr(item, "check", None) for item in asked.done)
    if commands or asked.invariants:  # An invariant can override one that is enforced.
        guard_of(request).check(request, "admin")
    return await legate.plans.create_async(**asked.given())


@router.post(
    "/recover",
    dependencies=[NO_QUERY],
    responses=problems.declared(409, 413),
    openapi_extra=_OPERATOR,
)
async def recover_plans(legate: App, _: NoBody = None) -> Listing[PlanRow]:
    """Complete each apply or rollback that a crash on the server's machine interrupted."""
    return Listing.whole(await legate.plans.recover_async())


@_one.get("")
def get_plan(legate: App, plan_id: PlanId) -> PlanDetail:
    """Get a plan's status, decisions, checks and cost."""
    return legate.plans.get(plan_id)


@_one.get("/diff")
def get_plan_diff(legate: App, plan_id: PlanId) -> PlanDiff:
    """Get the diff of what applying the plan changes."""
    plan, diff = legate.plans.get(plan_id), legate.plans.diff(plan_id)
    return PlanDiff(id=plan_id, digest=plan.digest, diff=diff, final=plan.finals)


@_one.get("/tree")
def get_plan_tree(legate: App, plan_id: PlanId) -> Listing[DecisionRow]:
    """List the decisions, each after its parent."""
    return Listing.whole(legate.plans.get(plan_id).decisions)


@_one.post("/strategize", openapi_extra=_OPERATOR)
async def strategize_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Have the agent decide on the operations."""
    return await legate.plans.strategize_async(plan_id)


@_one.post("/execute", openapi_extra=_OPERATOR)
async def execute_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Carry out the remaining operations in the sandbox, and run the checks."""
    return await legate.plans.execute_async(plan_id)


@_one.post("/correct", openapi_extra=_OPERATOR)
async def correct_plan(legate: App, plan_id: PlanId, asked: Correction) -> PlanDetail:
    """Replace a decision, and redo it and those that follow."""
    return await legate.plans.correct_async(plan_id, **dict(asked))


@_one.post("/check", openapi_extra=_OPERATOR)
async def check_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Run the checks again."""
    return await legate.plans.check_async(plan_id)


@_one.post("/rebase", openapi_extra=_OPERATOR)
async def rebase_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Put the plan on top of a base that has moved."""
    return await legate.plans.rebase_async(plan_id)


@_one.post("/stop", openapi_extra=_OPERATOR)
async def stop_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Stop the step that is running, if any. An apply or rollback that has begun gives 409."""
    return await legate.plans.stop_async(plan_id)


@_one.post("/apply", openapi_extra=_OPERATOR)
async def apply_plan(legate: App, plan_id: PlanId, asked: PlanApproval) -> PlanDetail:
    """Make the change real. A gate that blocks it gives 409."""
    return await legate.plans.apply_async(plan_id, **dict(asked))


@_one.post("/reject", openapi_extra=_OPERATOR)
async def reject_plan(legate: App, plan_id: PlanId, asked: Rejection | None = None) -> PlanDetail:
    """End the plan, and remove its sandbox."""
    return await legate.plans.reject_async(plan_id, **dict(asked or ()))


@_one.post("/rollback", openapi_extra=_OPERATOR)
async def rollback_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> PlanDetail:
    """Undo an applied plan, unless that would overwrite a later edit."""
    return await legate.plans.rollback_async(plan_id)


@_one.patch("/budget")
async def set_plan_budget(legate: App, plan_id: PlanId, limits: BudgetChange) -> PlanDetail:
    """Change the limits that are given. Null removes one."""
    return await legate.plans.set_budget_async(plan_id, limits.given())


@_one.delete("", status_code=204)
async def delete_plan(legate: App, plan_id: PlanId, _: NoBody = None) -> None:
    """Erase a plan that has ended, with its sessions and its own invariants."""
    await legate.plans.delete_async(plan_id)


router.include_router(_one)
