import os
import shutil

import pytest

from legate import Legate
from legate.api import create_app
from tests.api.serving import TOKEN, served
from tests.api.web import shop
from tests.api.web.visitors import Visitor, Window
from tests.servers.openai import OpenAIServer


@pytest.fixture
def clerk(serve):
    serve(OpenAIServer(clerk := shop.Clerk()))
    yield clerk
    clerk.go_on.set()


@pytest.fixture
def legate(home, clerk):
    shop.make_project()
    with Legate(api_token=TOKEN) as legate:
        legate.agents.save("clerk", **shop.CLERK)
        yield legate


@pytest.fixture
def ask(legate):
    with legate.agents.get("clerk") as agent:
        yield lambda text, id="s", **more: agent.ask(text, session_id=id, **more)


@pytest.fixture
def site(legate):
    """The server's address."""
    with served(create_app(legate)) as client:
        yield str(client.base_url)


@pytest.fixture
def admin(site):
    with Visitor(site, TOKEN) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def window(chromium, site):
    with Window(chromium, site) as window:
        window.page.goto(f"/?token={TOKEN}")
        yield window
