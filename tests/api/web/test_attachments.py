"""Uploads on the chat page, and how pages and exports show them, in Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from legate import Agent, Attachment, tool
from legate.testing import FunctionModel, call
from tests.api.web.test_browser import HOSTILE
from tests.files import CHART, PHOTO, shown

pytestmark = pytest.mark.real_servers

SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"><script>alert(2)</script></svg>'
HTML = b"<!doctype html><script>alert(3)</script>"
CLAIMS = ("image/svg+xml", "text/html", "image/png", "application/pdf", "text/plain", "text/xml")


@pytest.fixture
def eyes(legate):
    def reply(request):
        return (
            call("draw") if request.messages[-1].text == "Draw" else f"{len(shown(request))} seen"
        )

    draw = tool(name="draw", effect="read")(lambda: CHART)
    with Agent("eyes", model=FunctionModel(reply), tools=[draw], app=legate) as agent:
        yield agent


def expect_drawn(pictures, count):
    expect(pictures).to_have_count(count)
    for picture in pictures.all():
        picture.scroll_into_view_if_needed()
        expect(picture).to_have_js_property("naturalWidth", 2)


def test_a_photo_is_uploaded_and_shown_everywhere(window, eyes, legate):
    page = window.page
    Path("photo.png").write_bytes(PHOTO.data)
    page.goto("/chat?agent=eyes")
    page.get_by_label("Attach files").set_input_files("photo.png")
    window.press("Send")
    expect(page.locator(".turn .said.answer")).to_have_text("1 seen")
    page.wait_for_load_state()
    page.get_by_label("Attach files").set_input_files("photo.png")
    window.press("Send")
    expect(page.locator(".turn .said.answer").last).to_have_text("2 seen")
    page.get_by_label("Message").fill("Draw")
    window.press("Send")
    expect(page.locator(".turn .said.answer").last).to_have_text("3 seen")
    expect_drawn(page.locator(".said img"), 3)
    page.get_by_role("link", name="See the steps").click()
    page.locator(".step.tool").click()
    expect_drawn(page.locator("#detail img"), 1)
    assert legate.sessions.export("last", "html").count('src="data:image/png;base64,') == 3


def test_a_refused_upload_says_why_and_loses_nothing(window, eyes):
    page = window.page
    Path("empty.png").touch()
    page.goto("/chat?agent=eyes")
    page.get_by_label("Message").fill("Look")
    page.get_by_label("Attach files").set_input_files("empty.png")
    window.press("Send")
    expect(page.get_by_role("alert").last).to_contain_text("'empty.png' is empty")
    expect(page.get_by_label("Message")).to_have_value("Look")


def test_an_svg_or_html_file_never_runs_whatever_it_claims(window, eyes, legate):
    """The window fails on any dialog."""
    page = window.page
    sources = [(source + b" " * n, kind) for source in (SVG, HTML) for n, kind in enumerate(CLAIMS)]
    files = [Attachment(source, kind, HOSTILE.replace("/", "")) for source, kind in sources]
    eyes.ask("Look", attachments=[*files, PHOTO], session_id="s")
    for path in ("/chat?session=s", "/sessions/s?step=5"):
        page.goto(path)
        page.wait_for_load_state()
        assert page.locator("#planted").count() == 0
    links = page.locator(".said .attachment").all()
    for file, link in zip([*files, PHOTO], links, strict=True):
        with page.expect_download() as saved:
            page.evaluate("url => { location.href = url }", link.get_attribute("href"))
        assert Path(saved.value.path()).read_bytes() == file.data
    (export := Path("session.html")).write_text(legate.sessions.export("s", "html"), "utf-8")
    window.context.unroute_all()
    page.goto(export.absolute().as_uri())
    expect_drawn(page.locator("figure img").last, 1)
    assert page.locator("script, svg, iframe, object, embed, figure a, #planted").count() == 0
