"""The example of a web application: its own tests, and its pages in Chromium."""

import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from legate import Legate
from tests.api.web.visitors import Window
from tests.files import PHOTO
from tests.kit import assert_sound


@pytest.fixture
def shop(tmp_path, monkeypatch):
    source = Path(__file__).parents[3] / "examples" / "shop"
    folder = shutil.copytree(source, tmp_path / "shop", ignore=shutil.ignore_patterns(".*", "*.db"))
    monkeypatch.chdir(folder)
    monkeypatch.delenv("LEGATE_HOME", raising=False)
    return folder


@contextmanager
def running(port):
    """Serve the shop, and at the end kill it."""
    command = [sys.executable, "-m", "uvicorn", "app:site", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}")
                    break
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def sign_in(window, name):
    window.page.goto("/")
    window.page.get_by_label("Name").fill(name)
    window.page.get_by_label("Password").fill("lamps")
    window.press("Sign in")


@pytest.mark.slow
def test_its_tests_pass_and_leave_no_store(shop):
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert not (shop / ".legate").exists()


@pytest.mark.real_servers
def test_a_refund_through_a_closed_tab_a_second_message_a_restart_and_an_edit(shop, chromium):
    expect.set_options(timeout=30_000)
    port = free_port()
    ann, bob, sam = (Window(chromium, f"http://127.0.0.1:{port}") for _ in range(3))

    def say(page, text):
        page.wait_for_load_state()
        page.get_by_label("Message").fill(text)
        with page.expect_response(lambda response: text in (response.request.post_data or "")):
            page.get_by_role("button", name="Send").click()

    with ann, bob, sam:
        with running(port):
            sign_in(ann, "ann")
            photo = {"name": "lamp.png", "mimeType": "image/png", "buffer": PHOTO.data}
            ann.page.get_by_label("Photo").set_input_files(photo)
            say(ann.page, "My lamp is broken.")
            ann.page.close()

            sign_in(bob, "bob")
            say(bob.page, "Refund mine too.")
            expect(bob.page.get_by_role("status")).to_contain_text("Our staff")

            tab = ann.context.new_page()
            tab.goto("/")
            expect(tab.get_by_role("status")).to_contain_text("Our staff")
            say(tab, "Are you there?")
            expect(tab.locator("li").last).to_contain_text("I am here.")
        expect(tab.get_by_role("status")).to_contain_text("Reconnecting")

        with running(port):
            sign_in(sam, "sam")
            card = sam.page.locator("article", has_text="ann asks for 80 euros")
            expect(card.get_by_alt_text("lamp.png")).not_to_have_js_property("naturalWidth", 0)
            card.get_by_label("Euros").fill("50")
            card.get_by_role("button", name="Approve").dblclick()
            expect(tab.locator("li").last).to_contain_text("Refunded 50 euros for order A-1.")
            expect(tab.locator("li.user")).to_have_count(2)
            expect(bob.page.get_by_role("status")).to_contain_text("Our staff")
            expect(bob.page.locator("li")).to_have_text(["Refund mine too."])

    with closing(sqlite3.connect(shop / "shop.db")) as db:
        paid = db.execute("SELECT customer, order_id, amount FROM refunds").fetchall()
    assert paid == [("ann", "A-1", 50)]
    with Legate() as app:
        assert [each.arguments["order"] for each in app.pending.list()] == ["B-2"]
        assert_sound(app)


@pytest.mark.real_servers
@pytest.mark.real_servers
def test_messages_outlast_an_absent_or_busy_server_and_a_refused_one_is_quoted(shop, chromium):
    expect.set_options(timeout=30_000)
    port = free_port()
    with running(port), Window(chromium, f"http://127.0.0.1:{port}") as ann:
        page = ann.page

        def say(text):
            page.get_by_label("Message").fill(text)
            with page.expect_request("/chat"):
                ann.press("Send")

        sign_in(ann, "ann")
        page.wait_for_load_state()
        page.route("/chat", lambda route: route.abort())
        say("One")
        say(" ")
        page.route("/chat", lambda route: route.fulfill(status=429, json={"detail": "busy"}))
        say("Two")
        say("Three")
        expect(page.locator("li.unsent")).to_have_count(4)
        page.unroute("/chat")

        expect(page.locator("li.assistant")).to_have_count(3)
        expect(page.locator("li.user")).to_have_text(["One", "Two", "Three"])
        expect(page.locator("li.unsent")).to_have_count(0)
        expect(page.get_by_role("alert")).to_contain_text("“ ” was not sent")
