"""The web UI: pages that the server renders, and a little script that keeps them live."""

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from legate.api.service import Service
from legate.api.web import (
    agents,
    audit,
    auth,
    chat,
    dashboard,
    generating,
    inbox,
    manual,
    plans,
    session,
    session_commands,
    sessions,
    signing_in,
    tools,
)
from legate.api.web.gate import Gate
from legate.api.web.pages import STATIC

_SUBJECTS = (sessions, session, session_commands, inbox, plans, chat, agents, tools, auth, audit)


def install(app: FastAPI, service: Service) -> None:
    app.state.gate = Gate(service.legate, service.guard)
    for subject in (signing_in, dashboard, generating, manual, *_SUBJECTS):
        app.include_router(subject.router, include_in_schema=False)
    app.mount(STATIC, StaticFiles(packages=[(__name__, "static")]))
