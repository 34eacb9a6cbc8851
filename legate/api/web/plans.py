"""The list of plans, and the page on which one is reviewed."""

import re
from collections.abc import Awaitable, Callable

from fastapi import Response

from legate.api.access import needs
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.application.plans.queries import outline
from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown

router = page_router()

_ROWS = 50
_FILE = re.compile(r"^(?=diff --git )", re.M)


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
def show_plan(page: CurrentPage, plan_id: str) -> Response:
    plan = page.legate.plans.get(plan_id)
    diff = page.legate.plans.diff(plan.id) if plan.digest else ""
    parts = (part.replace("\r\n", "\n").removesuffix("\n") for part in _FILE.split(diff) if part)
    return page.render(
        "plan.html",
        plan=plan,
        files=[part.split("\n") for part in parts],
        tree=outline(plan.decisions),
        sessions={
            each.session_id: page.legate.sessions.get(each.session_id) for each in plan.pending
        },
        busy=page.queries.is_plan_locked(plan.id),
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
    ticked = [int(each) for each in fields.all("ticked") if re.fullmatch(r"[0-9]{1,3}", each)]
    steps: dict[str, Callable[[], Awaitable[object]]] = {
        "strategize": lambda: plans.strategize_async(id),
        "execute": lambda: plans.execute_async(id),
        "check": lambda: plans.check_async(id),
        "rebase": lambda: plans.rebase_async(id),
        "correct": lambda: plans.correct_async(
            id, fields.integer("decision"), fields["text"], reason=fields["reason"]
        ),
        "apply": lambda: plans.apply_async(id, digest=fields["digest"], ticked=ticked),
        "reject": lambda: plans.reject_async(id, reason=fields["reason"]),
        "rollback": lambda: plans.rollback_async(id),
        "recover": plans.recover_async,
    }
    if fields["step"] not in steps:
        raise ConfigurationError(unknown("step", fields["step"], steps))
    await steps[fields["step"]]()
    return page.redirect(page.url(f"/plans/{id}"))
