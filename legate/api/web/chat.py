"""Talking with an agent."""

import asyncio
from typing import Any

from fastapi import Response

from legate.api.access import needs
from legate.api.service import Serving
from legate.api.threads import on_own_thread
from legate.api.web import transcripts
from legate.api.web.forms import Filled
from legate.api.web.inbox import decide_and_go_on
from legate.api.web.pages import ThePage
from legate.api.web.routing import page_router
from legate.application.browsing import Browser
from legate.application.finding import ExactId
from legate.application.generating import example_for
from legate.application.results import Question
from legate.projections.records import Pending

router = page_router()

_RECENT = 30


@router.get("/chat")
def show_chat(page: ThePage, agent: str = "", session: str = "") -> Response:
    legate, values = page.legate, dict[str, Any](browser=None)
    agents = {row.name: row for row in legate.agents.list()}
    if session:
        browser = Browser(page.core, legate.sessions.get(ExactId(session)))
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
@on_own_thread
def suggest_example(page: ThePage, fields: Filled) -> Response:
    return page.render("example.html", example=example_for(page.legate, fields["agent"]))


@router.post("/ui/chat/send", openapi_extra=needs("operator"))
async def send_message(page: ThePage, service: Serving, fields: Filled) -> Response:
    """To a session that waits on one question, a message is the answer."""
    if fields.text("id"):  # That it is still there, or this would start another under its id.
        match await asyncio.to_thread(page.legate.pending.list, session_id=fields.id()):
            case [Pending(kind="question", id=id)]:
                await decide_and_go_on(service, id, "answer", fields.text("input"), "")
                return page.go(page.url("/chat", session=fields.id()))
    state = fields.json("state", "the state") if fields["state"] else None
    session_id, user_id = fields.text("id") or None, fields["user_id"] or None
    question = Question.checked(fields.text("input"), session_id, user_id, state)
    ticket = await service.dispatcher.submit(fields["agent"], question)
    return page.go(page.url("/chat", session=ticket.session_id))
