"""What the buttons of a session's page do."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.names import check_model
from legate.api.service import Service, Serving
from legate.api.threads import on_own_thread
from legate.api.web.forms import Filled
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.application.audience import call_on
from legate.application.audit import verify_session
from legate.application.results import new_session_id

router = page_router()


@router.post("/ui/session/replay", openapi_extra=needs("auditor"))
@on_own_thread
def replay_session(page: ThePage, fields: Filled) -> Response:
    current = bool(fields["current"])
    replay = page.legate.sessions.replay(fields.id(), current=current)
    return page.render("replay.html", replay=replay, current=current)


@router.post("/ui/session/verify", openapi_extra=needs("auditor"))
@on_own_thread
def verify_one(page: ThePage, fields: Filled) -> Response:
    found = verify_session(page.core, page.legate.sessions.get(fields.id()))
    return page.render("verification.html", found=found, whole=False)


@router.post("/ui/session/export", openapi_extra=needs("auditor"))
@on_own_thread
def export_session(page: ThePage, fields: Filled) -> Response:
    format: Any = fields["format"]
    text = page.legate.sessions.export(fields.id(), format)
    return download(text, f"session-{fields.id()}", format)


@router.post("/ui/session/erase")
@on_own_thread
def erase_session(page: ThePage, fields: Filled) -> Response:
    """Until it is confirmed, it only says what would go."""
    done = bool(fields["confirmed"])
    erasure = page.legate.sessions.delete(fields.id(), dry_run=not done)
    if done and not erasure.copies:
        return page.go(page.url("/sessions"))
    return page.render("erasure.html", id=str(fields.id()), erasure=erasure, done=done)


@router.post("/ui/session/fork", openapi_extra=needs("operator"))
async def fork_session(page: ThePage, service: Serving, fields: Filled) -> Response:
    options: dict[str, Any] = {"new_id": new_session_id(fields["new_id"] or None)}
    options |= {name: bool(fields[name]) for name in ("allow_writes", "recorded_tools")}
    if model := fields["model"]:
        check_model(page.legate, model)
        options["model"] = model
    match fields["edit"]:
        case "input":
            options["input"] = fields.text("input")
        case "text":
            options["result"] = fields.text("result")
        case "json":
            options["result"] = fields.json("result", "the result")
    source = fields.id(), fields.integer("at")
    await _begin(service, partial(page.legate.sessions.fork, *source, **options))
    return page.go(page.session_url(options["new_id"]))


@router.post("/ui/session/resume", openapi_extra=needs("operator"))
async def resume_session(page: ThePage, service: Serving, fields: Filled) -> Response:
    await _begin(service, partial(page.legate.sessions.resume, fields.id()))
    return page.go(page.session_url(fields.id()))


@router.post("/ui/session/cancel", openapi_extra=needs("operator"))
@on_own_thread
def cancel_session(page: ThePage, fields: Filled) -> Response:
    page.legate.sessions.cancel(fields.id())
    return page.go(page.session_url(fields.id()))


async def _begin(service: Service, command: Callable[..., object]) -> None:
    """Return at the run's first event, for the page to show the rest, or raise what prevents it."""
    first, loop = asyncio.Event(), asyncio.get_running_loop()
    run = on_own_thread(command)(on_event=lambda _: call_on(loop, first.set))
    (ended := asyncio.ensure_future(run)).add_done_callback(lambda _: first.set())
    service.unattended.add(ended)
    ended.add_done_callback(service.unattended.discard)
    await first.wait()
    if ended.done():
        ended.result()
