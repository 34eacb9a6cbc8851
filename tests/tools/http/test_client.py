"""`context.http`, from async code and from a thread, against a stand-in for the credentials."""

import asyncio
import traceback

import httpx
import pytest

from legate.auth.access import ConsentNeeded
from legate.domain.errors import (
    ToolAuthError,
    ToolError,
    ToolHttpError,
    ToolNetworkError,
    is_unanswered,
)
from legate.tools.http.client import client_for
from legate.tools.user_code import call_user
from tests.tools.http.sites import redirect, reply


class Keys:
    """Adds a key to every request, in a header and in the query."""

    allows_private_urls = False

    def __init__(self):
        self.key = "marker-1"
        self.renews = False
        self.faults = {}
        self.asked = []

    async def authorize(self, request, credential=None, scheme=None):
        self.asked.append((credential, scheme, asyncio.get_running_loop()))
        if request.url.path in self.faults:
            raise self.faults[request.url.path]
        request.headers["X-Key"] = self.key
        request.url = request.url.copy_set_param("key", self.key)
        return True

    async def rejected(self):
        self.key = "marker-2"
        return self.renews

    def masked(self, text, *, cut=False):
        return text.replace(self.key, "[secret]")


@pytest.fixture
def keys():
    return Keys()


@pytest.fixture(params=[httpx.AsyncClient, httpx.Client], ids=["async", "sync"])
def send(request, keys):
    async def send(method, url, **options):
        loop = asyncio.get_running_loop()

        def use():
            client = client_for(keys, loop)
            assert isinstance(client, request.param)
            return client.request(method, url, **options)

        return await (use() if request.param is httpx.AsyncClient else call_user(use))

    return send


async def test_a_credential_is_sent_and_cannot_be_seen(send, site):
    response = await send("POST", f"{site.url}/a", params={"q": "1"}, json={"n": 1})
    [seen] = site.seen
    assert (seen.target, seen.body) == ("/a?q=1&key=marker-1", b'{"n":1}')
    assert seen.headers["X-Key"] == "marker-1"
    assert (response.text, response.url) == ("ok", f"{site.url}/a?q=1")
    assert "marker" not in repr(vars(response.request))


async def test_a_tool_can_name_a_credential_or_do_without(send, site, keys):
    await send("GET", site.url, extensions={"credential": "shop", "scheme": "bearer"})
    await send("GET", site.url, extensions={"credential": False})
    assert [asked[:2] for asked in keys.asked] == [("shop", "bearer")]
    assert [seen.headers["X-Key"] for seen in site.seen] == ["marker-1", None]


async def test_a_callers_host_header_is_not_sent(send, site):
    await send("GET", site.url, headers={"Host": "tenant.test"})
    assert site.seen[0].headers.get_all("Host") == [f"shop.test:{site.server_port}"]


async def test_a_redirect_within_an_origin_is_authorized_again(send, site):
    site.routes["/a"] = lambda seen: redirect(seen.target.replace("/a", "/b"), 307)
    response = await send("POST", f"{site.url}/a?q=1", content=b"body", headers={"Mine": "x"})
    seen = site.seen[1]
    assert (seen.target, seen.body, seen.headers["Mine"]) == ("/b?q=1&key=marker-1", b"body", "x")
    assert response.url == f"{site.url}/b?q=1"


@pytest.mark.parametrize("name", ["other.test", "shop.test"], ids=["host", "port"])
async def test_nothing_secret_follows_a_redirect_to_another_origin_or_back(send, site, start, name):
    other = start(name)
    site.routes["/a"] = lambda seen: reply(
        status=302, Location=other.url + seen.target, Set_Cookie="id=marker-cookie"
    )
    other.routes["/a"] = redirect(f"{site.url}/back")
    mine = {"Authorization": "marker-a", "X-Anything": "marker-b", "Accept": "text/csv"}
    await send("GET", f"{site.url}/a?q=1", headers=mine, extensions={"credential": "shop"})
    assert [seen.target for seen in (*other.seen, site.seen[1])] == ["/a?q=1", "/back"]
    for seen in (*other.seen, site.seen[1]):
        assert "marker" not in str(seen.headers)
        assert seen.headers["Accept"] == "text/csv"


@pytest.mark.parametrize(
    ("location", "said"),
    [("/", "too many times"), ("http://shop.test:x", "to a URL that is not valid")],
)
async def test_a_redirect_that_leads_nowhere(send, site, location, said):
    site.routes["/"] = redirect(location)
    with pytest.raises(ToolNetworkError, match=f"was redirected {said}"):
        await send("GET", site.url)


@pytest.mark.parametrize("fault", [ToolAuthError("unset"), ConsentNeeded("shop", "http://a.test")])
async def test_a_failure_after_a_write_was_redirected_leaves_it_in_doubt(send, site, keys, fault):
    site.routes["/"] = redirect("/done", 303)
    keys.faults["/done"] = fault
    with pytest.raises(ToolAuthError) as caught:
        await send("POST", site.url)
    assert is_unanswered(caught.value)


@pytest.mark.parametrize(("renews", "sent"), [(True, ["1", "2"]), (False, ["1"])])
async def test_a_401_is_retried_once_if_a_new_token_may_help(send, site, keys, renews, sent):
    site.routes["/"], keys.renews = reply(status=401), renews
    with pytest.raises(ToolHttpError, match=r"answered 401 Unauthorized$"):
        await send("POST", site.url, files={"file": b"the body"})
    assert [seen.headers["X-Key"][-1] for seen in site.seen] == sent
    assert all(b"the body" in seen.body for seen in site.seen)


@pytest.mark.parametrize("fault", [ToolAuthError("unset"), ConsentNeeded("shop", "http://a.test")])
async def test_an_auth_failure_passes_through_and_nothing_is_sent(send, site, keys, network, fault):
    keys.faults["/"] = fault
    with pytest.raises(type(fault)) as caught:
        await send("POST", site.url)
    assert caught.value is fault
    assert network.dialled == []


async def test_an_error_status_raises_unless_the_tool_opts_out(send, site):
    site.routes["/a"] = lambda seen: reply(f"no\n{seen.headers['X-Key']}", 404)
    with pytest.raises(ToolHttpError) as caught:
        await send("GET", f"{site.url}/a?q=1")
    assert str(caught.value) == f"GET {site.url}/a answered 404 Not Found: no [secret]"
    assert caught.value.response.status_code == 404
    assert "marker" not in "".join(traceback.format_exception(caught.value))
    response = await send("GET", f"{site.url}/a", extensions={"raise_for_status": False})
    assert response.status_code == 404


async def test_no_cookie_is_kept(send, site):
    site.routes["/"] = reply(Set_Cookie="id=1")
    await send("GET", site.url)
    await send("GET", site.url)
    assert site.seen[1].headers["Cookie"] is None


async def test_a_thread_can_stream_and_stop_early(site, keys):
    def parts(seen):
        yield b"HTTP/1.1 200 OK\r\n\r\nfirst\n"
        site.hang(seen)

    def first_line(loop):
        with client_for(keys, loop).stream("GET", site.url) as response:
            return next(response.iter_lines())

    site.routes["/"] = parts
    assert await call_user(first_line, asyncio.get_running_loop()) == "first"


async def test_a_thread_may_run_a_loop_of_its_own(site, keys):
    loop = asyncio.get_running_loop()

    async def fetch():
        return (await client_for(keys, loop).get(site.url)).text

    assert await call_user(lambda: asyncio.run(fetch())) == "ok"
    assert keys.asked == [(None, None, loop)]


def test_a_threads_client_neither_blocks_its_loop_nor_outlives_it(site, keys):
    async def keep():
        client = await call_user(client_for, keys, asyncio.get_running_loop())
        with pytest.raises(ToolError, match="belongs to another call"):
            client.get(site.url)
        return client

    client = asyncio.run(keep())
    with pytest.raises(ToolError, match="belongs to another call"):
        client.get(site.url)
