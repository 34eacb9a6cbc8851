"""A session's page, and the parts of it that are fetched as one scrolls, chooses and waits."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from legate.api.names import SessionId
from legate.api.service import Serving
from legate.api.streams import SessionSpan, session_stream
from legate.api.web import transcripts
from legate.api.web.pages import Page, ThePage
from legate.api.web.routing import page_router
from legate.application.browsing import Browser, Closeup
from legate.application.catalog import open_agent
from legate.application.finding import ExactId
from legate.application.step_details import facts_of, parts_of
from legate.application.step_labels import label_of
from legate.domain import events as e
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.messages import Request as ModelRequest
from legate.domain.wording import pretty
from legate.store.rows import to_datetime

router = page_router()

_RELATIVES = 10


@router.get("/sessions/{session_id}")
def show_session(
    page: ThePage, session_id: SessionId, at: int | None = None, step: int | None = None
) -> Response:
    """As of the event `at`, with the step of the event `step`, or else of that one, chosen."""
    browser = Browser(page.core, page.legate.sessions.get(session_id), at)
    values: dict[str, Any] = {"browser": browser, "chosen": step or at, "damage": None}
    try:
        stretch = browser.around(step or browser.at)
        values |= transcripts.values(page, browser, stretch) | _panel(page, browser, step or at)
    except IntegrityError as error:  # It can still be verified and erased.
        values |= {"damage": str(error), "usage": browser.usage()}
    return page.render("session.html", **values)


@router.get("/ui/session")
def show_session_by_query(
    page: ThePage, id: str, at: int | None = None, step: int | None = None
) -> Response:
    return show_session(page, ExactId(id), at, step)


@router.get("/ui/session/transcript")
def show_transcript(
    page: ThePage,
    id: str,
    view: Literal["trace", "chat"],
    at: int | None = None,
    first: int | None = None,
    last: int | None = None,
) -> Response:
    """What follows the part that is shown, from `first`; what precedes it; or the latest."""
    browser = _browser(page, id, at)
    stretch = browser.starting_at(first) if first else browser.ending_at(last or browser.at)
    values = transcripts.values(page, browser, stretch)
    return page.render("stretch.html", **values, view=view, before=not first, after=not last)


@router.get("/ui/session/panel")
def show_panel(page: ThePage, id: str, at: int | None = None, step: int | None = None) -> Response:
    browser = _browser(page, id, at)
    return page.render("panel.html", browser=browser, **_panel(page, browser, step))


@router.get("/ui/session/state")
def show_state(page: ThePage, id: str) -> Response:
    return page.render("state.html", state=page.legate.sessions.state(ExactId(id)))


@router.get("/ui/session/request")
def show_request(page: ThePage, id: str, seq: int) -> ModelRequest:
    return page.legate.sessions.request(ExactId(id), seq)


@router.get("/ui/session/live")
def follow_session(
    request: Request, service: Serving, id: str, after: Annotated[int, Query(ge=0)]
) -> Response:
    span, admit = SessionSpan(after=after, follow=True), request.app.state.gate.admit
    return session_stream(request, service, ExactId(id), span, admit)


def _browser(page: Page, session_id: str, at: int | None) -> Browser:
    return Browser(page.core, page.legate.sessions.get(ExactId(session_id)), at)


def _panel(page: Page, browser: Browser, seq: int | None) -> dict[str, Any]:
    """The chosen step, or with none an overview, which reads no event."""
    if not seq:
        source = None
        with suppress(NotFoundError):  # An import's is in another store.
            source = page.legate.sessions.get(ExactId(browser.session.source or ""))
        return {
            "closeup": None,
            "usage": browser.usage(),
            "relatives": browser.relatives(_RELATIVES),
            "source": source,
            "has_agent": open_agent(page.core, browser.session.agent).aggregate.exists,
        }
    closeup = browser.closeup(seq)
    step, started = closeup.step, closeup.step.latest(e.ToolStarted)
    return {
        "closeup": closeup,
        "label": label_of(step),
        "facts": facts_of(step, closeup.turn, browser),
        "parts": parts_of(step),
        "times": [to_datetime(recorded.time) for recorded in step.events],
        "linked": started.session if started else None,
        "fork": _fork_from(closeup, seq),
    }


def _fork_from(closeup: Closeup, seq: int) -> dict[str, Any]:
    """What the form starts with: the edit that one most likely wants of this step."""
    fork = {"at": seq, "edit": "none", "input": "", "result": ""}
    chosen = next(recorded.event for recorded in closeup.step.events if recorded.seq == seq)
    if isinstance(chosen, e.RunStarted):
        return fork | {"at": seq - 1, "edit": "input", "input": chosen.input}
    if isinstance(chosen, e.RunFinished):
        return fork | {"edit": "input"}
    if isinstance(chosen, e.ModelResponded):
        return fork | {"at": closeup.step.seq}
    if isinstance(finished := (last := closeup.step.events[-1]).event, e.ToolFinished):
        is_text = isinstance(finished.result, str)
        result = finished.result if is_text else pretty(finished.result)
        return fork | {"at": last.seq, "edit": "text" if is_text else "json", "result": result}
    return fork
