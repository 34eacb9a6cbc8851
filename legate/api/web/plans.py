"""The list of plans, and the page on which one is reviewed."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Query, Response

from legate.api.access import needs
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage, Page
from legate.api.web.routing import page_router
from legate.application.plans.queries import outline
from legate.application.plans.unit_of_work import PlanLocked
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.validation import unknown
from legate.formatting import diffs
from legate.formatting.diff_pages import Pages

router = page_router()

_ROWS = 50
_REFUSAL_S = 0.5  # How long a step has to refuse before the page shows it as running.


@router.get("/plans")
def list_plans(page: CurrentPage, cursor: str | None = None) -> Response:
    legate = page.legate
    return page.render(
        "plans.html",
        plans=legate.plans.list(limit=_ROWS, cursor=cursor),
        resources=[each.name for each in legate.resources.list()],
        agents=[each.name for each in legate.agents.list()],
    )


@router.get("/plans/{plan_id}")
def show_plan(
    page: CurrentPage,
    plan_id: str,
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
    digest: str | None = None,
) -> Response:
    """Show a plan with one page of its diff. `digest` is that of the page before, if any."""
    plan = page.legate.plans.get(plan_id)
    has_diff = plan.digest and not page.is_fragment  # A script asks only for the progress.
    pages = Pages(diffs.parse(page.legate.plans.diff(plan.id))) if has_diff else None
    is_new_diff = digest not in (None, plan.digest)
    return page.render(
        "plan.html",
        plan=plan,
        pages=pages,
        number=min(number, pages.count) if pages and not is_new_diff else 1,
        is_new_diff=is_new_diff,
        tree=outline(plan.decisions),
        sessions={
            each.session_id: page.legate.sessions.get(each.session_id) for each in plan.pending
        },
    )


@router.post("/ui/plans/create", openapi_extra=needs("operator"))
async def create_plan(page: CurrentPage, fields: FormFields) -> Response:
    if (check := fields["check"]) and page.signed_in:
        page.signed_in.visitor.require("admin")
    plan = await page.legate.plans.create_async(
        fields["goal"],
        agent=fields["agent"],
        resources=fields.all("resources"),
        checks=[check] if check else [],
        read_only=bool(fields["read_only"]),
    )
    return page.redirect(page.url(f"/plans/{plan.id}"))


@router.post("/ui/plans/step", openapi_extra=needs("operator"))
async def take_step(page: CurrentPage, fields: FormFields) -> Response:
    plans = page.legate.plans
    id = (await plans.status_async(fields["id"])).id
    ticked = [int(each) for each in fields.all("ticked") if re.fullmatch(r"[0-9]{1,9}", each)]
    followed: dict[str, Callable[[], Awaitable[object]]] = {
        "strategize": lambda: plans.strategize_async(id),
        "execute": lambda: plans.execute_async(id),
        "check": lambda: plans.check_async(id),
        "rebase": lambda: plans.rebase_async(id),
        "correct": lambda: plans.correct_async(
            id, fields.integer("decision"), fields["text"], reason=fields["reason"]
        ),
    }
    awaited: dict[str, Callable[[], Awaitable[object]]] = {
        "stop": lambda: plans.stop_async(id),
        "apply": lambda: plans.apply_async(id, digest=fields["digest"], ticked=ticked),
        "reject": lambda: plans.reject_async(id, reason=fields["reason"]),
        "rollback": lambda: plans.rollback_async(id),
        "recover": plans.recover_async,
    }
    if (step := fields["step"]) in awaited:
        await awaited[step]()
    elif step not in followed:
        raise ConfigurationError(unknown("step", step, followed | awaited))
    else:
        try:
            await _begin(page, id, followed[step]())
        except PlanLocked:  # A second click leads to the same progress, but a text is not dropped.
            if step == "correct":
                raise
    return page.redirect(page.url(f"/plans/{id}"))


async def _begin(page: Page, plan_id: str, step: Awaitable[object]) -> None:
    """Start a step, and return once it is under way. Raises its error if it ends at once."""
    task = asyncio.ensure_future(step)
    while not (await asyncio.wait([task], timeout=_REFUSAL_S))[0]:
        if await asyncio.to_thread(page.queries.is_plan_locked, plan_id):
            task.add_done_callback(_log_failure)
            return
    task.result()


def _log_failure(task: asyncio.Future[object]) -> None:
    """Log an error that the plan has not recorded, as no request is left to get it."""
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, LegateError):
        logging.getLogger("legate").error("a step of a plan has failed", exc_info=error)
