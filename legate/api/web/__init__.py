"""The web UI: pages that the server renders, and a little script that keeps them live."""

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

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
    sign_in,
    tools,
)
from legate.api.web.browser_auth import BrowserAuth
from legate.api.web.pages import STATIC

_SUBJECTS = (sessions, session, session_commands, inbox, plans, chat, agents, tools, auth, audit)


def install(app: FastAPI, browser_auth: BrowserAuth) -> None:
    app.state.browser_auth = browser_auth
    for subject in (sign_in, dashboard, generating, manual, *_SUBJECTS):
        app.include_router(subject.router, include_in_schema=False)
    app.mount(STATIC, StaticFiles(packages=[(__name__, "static")]))
