"""Talking with an agent."""

import asyncio
from typing import Any

from fastapi import Response

from legate.api.access import Serving, needs
from legate.api.web import transcripts
from legate.api.web.forms import FormFields
from legate.api.web.inbox import decide_and_resume
from legate.api.web.pages import CurrentPage
from legate.api.web.routing import ATTACHMENTS, page_router
from legate.application.results import ExactId, new_request
from legate.projections.records import Pending

router = page_router()

_RECENT = 30


@router.get("/chat")
def show_chat(page: CurrentPage, agent: str = "", session: str = "") -> Response:
    legate, values = page.legate, dict[str, Any](browser=None)
    agents = {row.name: row for row in legate.agents.list()}
    if session:
        browser = legate.sessions.browse(ExactId(session))
        values = transcripts.values(page, browser, browser.ending_at(browser.at))
        agent = browser.session.agent
    elif agent:
        legate.agents.status(agent)  # Raises for an unknown one.
    else:
        latest = [row.agent for row in legate.sessions.list(limit=1) if row.agent in agents]
        agent = next(iter([*latest, *agents]), "")
    recent = legate.sessions.list(agent=agent, limit=_RECENT)
    return page.render("chat.html", **values, agents=agents, agent=agent, recent=recent)


@router.post("/ui/chat/example", openapi_extra=needs("operator"))
async def suggest_example(page: CurrentPage, fields: FormFields) -> Response:
    example = await page.legate.generators.example_async(fields["agent"])
    return await page.render_async("example.html", example=example)


@router.post("/ui/chat/send", openapi_extra=needs("operator") | ATTACHMENTS)
async def send_message(page: CurrentPage, service: Serving, fields: FormFields) -> Response:
    """Queue a message. If the session waits on one question, the message is its answer.

    An agent with a guardrail takes that answer as a message too, so that it is screened. So
    does any agent if the answer has attachments.
    """
    files = await asyncio.to_thread(fields.attachments, "attachments")
    if fields.text("id"):  # Raises for an erased session, which a message would start anew.
        waiting = await page.legate.pending.list_async(session_id=fields.id())
        match [each for each in waiting if each.kind == "question"]:
            case [Pending(id=id)] if not (
                files or service.messenger.screens_answers(fields["agent"])
            ):
                await decide_and_resume(
                    page.legate, service, id, "answer", fields.text("input"), ""
                )
                return page.redirect(page.url("/chat", session=fields.id()))
    state = fields.json("state", "the state") if fields["state"] else None
    session_id, user_id = fields.text("id") or None, fields["user_id"] or ...
    request = new_request(fields.text("input"), session_id, user_id, state, attachments=files)
    ticket = await service.dispatcher.submit(fields["agent"], request)
    return page.redirect(page.url("/chat", session=ticket.session_id))
