"""Two ways to visit the pages: as a browser with no script would, and in Chromium."""

import html
import re

import httpx


class Visitor(httpx.Client):
    def __init__(self, site, token=None):
        super().__init__(base_url=site, trust_env=False, verify=False, follow_redirects=True)
        self.timeout, self._token = 60, token

    def __enter__(self):
        super().__enter__()
        if self._token:
            self.csrf = re.search(r'"csrf" value="(\w+)"', self.get(f"?token={self._token}").text)[
                1
            ]
        return self

    def read(self, path, status=200, **query):
        return words(self.get(path, params=query or None), status)

    def press(self, path, status=200, /, **fields):
        return words(self.post(f"ui/{path}", data={"csrf": self.csrf} | fields), status)


def words(response, status=200):
    """A page's text, with single spaces."""
    text = re.sub(r"<(head|header class=.top.)>.*?</(head|header)>", "", response.text, flags=re.S)
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())
    assert response.status_code == status, text
    return text


class Window:
    """On leaving, it fails if a script has, or if anything was asked of another address."""

    def __init__(self, chromium, site, **options):
        self.context = chromium.new_context(base_url=site, **options)
        self.page, self.faults = self.context.new_page(), []
        self.context.route(lambda url: not url.startswith(site), self._refuse)
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._hear)
        self.page.on("dialog", self._answer)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.context.close()
        assert self.faults == []

    def _refuse(self, route):
        self.faults.append(f"a request to {route.request.url}")
        route.abort()

    def _hear(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)

    def _answer(self, dialog):
        if dialog.type != "confirm":
            self.faults.append(f"a dialog: {dialog.message}")
        dialog.accept()
