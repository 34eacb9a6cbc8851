"""What the buttons of a session's page do."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from fastapi import Response

from legate.api.access import needs
from legate.api.documents import download
from legate.api.names import check_model
from legate.api.web.forms import FormFields
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.application.results import new_session_id
from legate.threads import call_on

router = page_router()


@router.post("/ui/session/replay", openapi_extra=needs("auditor"))
async def replay_session(page: CurrentPage, fields: FormFields) -> Response:
    current = bool(fields["current"])
    replay = await page.legate.sessions.replay_async(fields.id(), current=current)
    return await page.render_async("replay.html", replay=replay, current=current)


@router.post("/ui/session/verify", openapi_extra=needs("auditor"))
async def verify_one(page: CurrentPage, fields: FormFields) -> Response:
    session = await page.legate.sessions.get_async(fields.id())
    found = await page.legate.audit.verify_session_async(session)
    return await page.render_async("verification.html", found=found, whole=False)


@router.post("/ui/session/export", openapi_extra=needs("auditor"))
async def export_session(page: CurrentPage, fields: FormFields) -> Response:
    format: Any = fields["format"]
    text = await page.legate.sessions.export_async(fields.id(), format)
    return download(text, f"session-{fields.id()}", format)


@router.post("/ui/session/erase")
async def erase_session(page: CurrentPage, fields: FormFields) -> Response:
    """Erase a session, or until that is confirmed, show what would be erased."""
    done = bool(fields["confirmed"])
    erasure = await page.legate.sessions.delete_async(fields.id(), dry_run=not done)
    if done and not erasure.copies:
        return page.redirect(page.url("/sessions"))
    return await page.render_async("erasure.html", id=str(fields.id()), erasure=erasure, done=done)


@router.post("/ui/session/fork", openapi_extra=needs("operator"))
async def fork_session(page: CurrentPage, fields: FormFields) -> Response:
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
    await _begin(partial(page.legate.sessions.fork_async, *source, **options))
    return page.redirect(page.session_url(options["new_id"]))


@router.post("/ui/session/resume", openapi_extra=needs("operator"))
async def resume_session(page: CurrentPage, fields: FormFields) -> Response:
    await _begin(partial(page.legate.sessions.resume_async, fields.id()))
    return page.redirect(page.session_url(fields.id()))


@router.post("/ui/session/cancel", openapi_extra=needs("operator"))
async def cancel_session(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.sessions.cancel_async(fields.id())
    return page.redirect(page.session_url(fields.id()))


async def _begin(command: Callable[..., Awaitable[object]]) -> None:
    """Start a run, and return at its first event or raise its error. The page shows the rest."""
    first, loop = asyncio.Event(), asyncio.get_running_loop()
    run = command(on_event=lambda _: call_on(loop, first.set))
    (ended := asyncio.ensure_future(run)).add_done_callback(lambda _: first.set())
    await first.wait()
    if ended.done():
        ended.result()
