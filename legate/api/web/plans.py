"""The list of plans, and the page on which one is reviewed."""

import re
from collections.abc import Callable

from fastapi import Response

from legate.api.access import needs
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.application.plans.reading import outline
from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown

router = page_router()

_A_PAGE = 50
_FILE = re.compile(r"^(?=diff --git )", re.M)


@router.get("/plans")
def list_plans(page: ThePage, cursor: str | None = None) -> Response:
    legate = page.legate
    return page.render(
        "plans.html",
        plans=legate.plans.list(limit=_A_PAGE, cursor=cursor),
        resources=[each.name for each in legate.resources.list()],
        agents=[each.name for each in legate.agents.list()],
    )


@router.get("/plans/{plan_id}")
def show_plan(page: ThePage, plan_id: str) -> Response:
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
        busy=page.core.log.locks.is_held(("plan", plan.id)),
    )


@router.post("/ui/plans/create", openapi_extra=needs("operator"))
def create_plan(page: ThePage, fields: Filled) -> Response:
    if (check := fields["check"]) and page.admitted:
        page.admitted.visitor.having("admin")
    plan = page.legate.plans.create(
        fields["goal"],
        agent=fields["agent"],
        resources=fields.all("resources"),
        checks=[check] if check else [],
        read_only=bool(fields["read_only"]),
    )
    return page.go(page.url(f"/plans/{plan.id}"))


@router.post("/ui/plans/step", openapi_extra=needs("operator"))
@on_own_thread
def take_step(page: ThePage, fields: Filled) -> Response:
    plans, id = page.legate.plans, page.legate.plans.get(fields["id"]).id
    ticked = [int(each) for each in fields.all("ticked") if re.fullmatch(r"[0-9]{1,3}", each)]
    steps: dict[str, Callable[[], object]] = {
        "strategize": lambda: plans.strategize(id),
        "execute": lambda: plans.execute(id),
        "check": lambda: plans.check(id),
        "rebase": lambda: plans.rebase(id),
        "correct": lambda: plans.correct(
            id, fields.integer("decision"), fields["text"], reason=fields["reason"]
        ),
        "apply": lambda: plans.apply(id, digest=fields["digest"], ticked=ticked),
        "reject": lambda: plans.reject(id, reason=fields["reason"]),
        "rollback": lambda: plans.rollback(id),
    }
    if fields["step"] not in steps:
        raise ConfigurationError(unknown("step", fields["step"], steps))
    steps[fields["step"]]()
    return page.go(page.url(f"/plans/{id}"))
