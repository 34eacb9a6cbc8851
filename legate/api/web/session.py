"""A session's page, and the fragments that its script fetches."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from legate.api.access import Serving
from legate.api.attachments import download
from legate.api.names import SessionId
from legate.api.streams import SessionSpan, session_stream
from legate.api.web import transcripts
from legate.api.web.pages import CurrentPage, Page
from legate.api.web.routing import page_router
from legate.application.results import ExactId
from legate.application.views.browser import Browser, StepDetail
from legate.application.views.steps import facts_of, label_of, sections_of
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.messages import Request as ModelRequest
from legate.domain.session import events as e
from legate.formatting.wording import pretty

router = page_router()

_RELATIVES = 10


@router.get("/sessions/{session_id}")
def show_session(
    page: CurrentPage, session_id: SessionId, at: int | None = None, step: int | None = None
) -> Response:
    """Show the session as of the event `at`, and select the step of `step`, or else of `at`."""
    browser = page.legate.sessions.browse(session_id, at)
    values: dict[str, Any] = {"browser": browser, "chosen": step or at, "damage": None}
    try:
        event_range = browser.around(step or browser.at)
        values |= transcripts.values(page, browser, event_range) | _panel(page, browser, step or at)
    except IntegrityError as error:  # It can still be verified and erased.
        values |= {"damage": str(error), "usage": browser.usage()}
    return page.render("session.html", **values)


@router.get("/ui/session")
def show_session_by_query(
    page: CurrentPage, id: str, at: int | None = None, step: int | None = None
) -> Response:
    return show_session(page, ExactId(id), at, step)


@router.get("/ui/session/transcript")
def show_transcript(
    page: CurrentPage,
    id: str,
    view: Literal["trace", "chat"],
    at: int | None = None,
    first: int | None = None,
    last: int | None = None,
) -> Response:
    """Render the turns that start at `first`, or end at `last`, or else the latest."""
    browser = page.legate.sessions.browse(ExactId(id), at)
    event_range = browser.starting_at(first) if first else browser.ending_at(last or browser.at)
    values = transcripts.values(page, browser, event_range)
    return page.render("turns.html", **values, view=view, before=not first, after=not last)


@router.get("/ui/session/panel")
def show_panel(
    page: CurrentPage, id: str, at: int | None = None, step: int | None = None
) -> Response:
    browser = page.legate.sessions.browse(ExactId(id), at)
    return page.render("panel.html", browser=browser, **_panel(page, browser, step))


@router.get("/ui/session/state")
def show_state(page: CurrentPage, id: str) -> Response:
    return page.render("state.html", state=page.legate.sessions.state(ExactId(id)))


@router.get("/ui/session/request")
def show_request(page: CurrentPage, id: str, seq: int) -> ModelRequest:
    return page.legate.sessions.request(ExactId(id), seq)


@router.get("/ui/session/attachment")
def download_attachment(page: CurrentPage, id: str, digest: str) -> Response:
    return download(page.legate.sessions.attachment(ExactId(id), digest))


@router.get("/ui/session/live")
def follow_session(
    request: Request, service: Serving, id: str, after: Annotated[int, Query(ge=0)]
) -> Response:
    span, admit = SessionSpan(after=after, follow=True), request.app.state.browser_auth.admit
    return session_stream(request, service, ExactId(id), span, admit)


def _panel(page: Page, browser: Browser, seq: int | None) -> dict[str, Any]:
    """The values of the side panel: the selected step, or else the session's overview."""
    if not seq:
        source = None
        with suppress(NotFoundError):  # An import's is in another store.
            source = page.legate.sessions.get(ExactId(browser.session.source or ""))
        return {
            "step_detail": None,
            "usage": browser.usage(),
            "relatives": browser.relatives(_RELATIVES),
            "source": source,
            "has_agent": page.queries.has_agent(browser.session.agent),
        }
    step_detail = browser.step_detail(seq)
    step, started = step_detail.step, step_detail.step.latest(e.ToolStarted)
    return {
        "step_detail": step_detail,
        "label": label_of(step),
        "facts": facts_of(step, step_detail.turn),
        "sections": sections_of(step),
        "attachments": [file for each in step.descriptions for file in each.attachments],
        "times": step.times,
        "linked": started.session if started else None,
        "fork": _fork_from(step_detail, seq),
    }


def _fork_from(step_detail: StepDetail, seq: int) -> dict[str, Any]:
    """The fork form's initial values: the likeliest edit of this step."""
    fork = {"at": seq, "edit": "none", "input": "", "result": ""}
    chosen = next(recorded.event for recorded in step_detail.step.events if recorded.seq == seq)
    if isinstance(chosen, e.RunStarted):
        return fork | {"at": seq - 1, "edit": "input", "input": chosen.input}
    if isinstance(chosen, e.RunFinished):
        return fork | {"edit": "input"}
    if isinstance(chosen, e.ModelResponded):
        return fork | {"at": step_detail.step.seq}
    if isinstance(finished := (last := step_detail.step.events[-1]).event, e.ToolFinished):
        is_text = isinstance(finished.result, str)
        result = finished.result if is_text else pretty(finished.result)
        return fork | {"at": last.seq, "edit": "text" if is_text else "json", "result": result}
    return fork
