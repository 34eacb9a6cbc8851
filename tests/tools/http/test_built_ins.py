import hmac
import json

import pytest

from legate import ToolContext, tool
from legate.testing import call
from tests.kit import assert_sound, data, run_python, scripted
from tests.tools.http.sites import PUBLIC, redirect, reply

KEY = "marker-0123456789"
WEB_TOOLS = ["http_request", "read_webpage", "cat_facts", "webhook_tool"]
both_strategies = pytest.mark.parametrize("strategy", ["react", "plan"])


@pytest.fixture
def run(app):
    return lambda name, **arguments: app.tools.execute(name, arguments)


@pytest.fixture
def mapped(app, site):
    app.auth.create_credential("shop", "api_key", api_key=KEY)
    app.auth.create_mapping(site.url, credential="shop")


def test_a_response_of_any_status_is_a_result(run, site):
    site.routes["/a"] = reply("gone", 410, Set_Cookie="id=1", ETag="7")
    done = run("http_request", url=f"{site.url}/a?x=1", query={"n": 2, "all": True})
    assert done.result == {
        "url": f"{site.url}/a?x=1&n=2&all=true",
        "status_code": 410,
        "headers": {"content-length": "4", "etag": "7"},
        "body": "gone",
        "truncated": False,
    }


@pytest.mark.parametrize(
    ("body", "kind", "sent"),
    [
        ({"a": "é"}, "application/json", '{"a": "é"}'),
        ("[1, 2]", "application/json", "[1, 2]"),
        ("é", "text/plain; charset=utf-8", "é"),
        (None, None, ""),
    ],
)
def test_a_body_is_json_or_text(run, site, body, kind, sent):
    run("http_request", url=site.url, method="PUT", body=body, headers='{"A": "b"}', query=None)
    [seen] = site.seen
    assert (seen.headers["Content-Type"], seen.body.decode()) == (kind, sent)
    assert (seen.method, seen.headers["A"]) == ("PUT", "b")


def test_only_a_read_follows_a_redirect(run, site):
    site.routes["/"] = redirect("/there", 307)
    assert run("http_request", url=site.url, method=None).result["url"] == f"{site.url}/there"
    assert run("http_request", url=site.url, method="POST").result["status_code"] == 307
    assert "answered 307" in run("webhook_tool", url=site.url, payload="hi").error


@pytest.mark.parametrize(
    ("answer", "body", "truncated"),
    [
        (reply("a" * 1_000_000), "a" * 1_000_000, False),
        (reply("a" * 1_000_001), "a" * 1_000_000, True),
        (reply(b"\xe9", Content_Type="text/plain; charset=latin-1"), "é", False),
        (reply("é", Content_Type="text/plain; charset=hex"), "é", False),
        (reply(b"\x89PNG\0", Content_Type="image/png"), "[binary data: image/png]", False),
    ],
    ids=["at the limit", "past it", "a charset", "no charset", "binary"],
)
def test_a_body_is_text_of_at_most_a_megabyte(run, site, answer, body, truncated):
    site.routes["/"] = answer
    result = run("http_request", url=site.url).result
    assert (result["body"], result["truncated"]) == (body, truncated)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"url": "shop.test/a"}, "url is not valid: it must start with http://"),
        ({"url": "http://shop.test:x"}, "url is not valid: Invalid port"),
        ({"url": "http://127.0.0.1"}, "LEGATE_ALLOW_PRIVATE_TOOL_URLS=1 allows that"),
        ({"method": "TRACE"}, "method: Input should be 'GET'"),
        ({"body": "x"}, "a GET request has no body"),
        ({"headers": "A: b"}, "headers: Input should be"),
        ({"headers": {"A": "é"}}, "the header 'A' must be ASCII"),
        ({"headers": {"X-HTTP-Method-Override": "DELETE"}}, "cannot be set"),
    ],
)
def test_bad_arguments_send_nothing(run, site, network, arguments, error):
    assert error in run("http_request", **{"url": site.url, **arguments}).error
    assert network.dialled == []


def test_a_page_is_read_without_its_markup(run, site):
    site.routes["/"] = reply("""<!doctype html><title> Fish &amp;
        chips </title><style>p { color: red }</style><script>let a = "<p>no</p>"</script>
        <svg><title>icon</title></svg><h1>Menu</h1><!-- no --><![what]><p>Cod,
        <b>fried</b> or <i>raw</i>.<table><tr><td>Large<td>9&euro;</table>
        <pre>a\n  b</pre>Q&A""")
    assert run("read_webpage", url=site.url).result == {
        "url": site.url,
        "title": "Fish & chips",
        "text": "Menu\nCod, fried or raw.\nLarge 9€\na\n  b\nQ&A",
        "truncated": False,
    }
    short = run("read_webpage", url=site.url, max_chars=4).result
    assert (short["text"], short["truncated"]) == ("Menu", True)


@pytest.mark.parametrize(
    ("text", "charset", "meta", "kind"),
    [
        ("Café crème", "utf-8", "", "text/html"),
        ("Café crème", "cp1252", "", "text/html; charset=windows-1252"),
        ("Café crème", "cp1252", '<meta charset="windows-1252">', "text/html"),
        ("日本語のページ", "shift_jis", '<meta charset="shift_jis">', "text/html"),
        ("a <b> c", "utf-8", "", "text/plain"),
    ],
)
def test_a_page_is_decoded(run, site, text, charset, meta, kind):
    site.routes["/"] = reply((meta + text).encode(charset), Content_Type=kind)
    assert run("read_webpage", url=site.url).result["text"] == text


def test_what_is_no_page_is_an_error(run, site):
    site.routes |= {"/a": reply("%PDF", Content_Type="application/pdf"), "/b": reply(status=404)}
    assert "is application/pdf, and not a page" in run("read_webpage", url=f"{site.url}/a").error
    assert run("read_webpage", url=f"{site.url}/b").error_class == "ToolHttpError"


@pytest.mark.parametrize(
    ("name", "arguments", "status", "room"),
    [
        ("http_request", {}, 200, 1_000_000),
        ("webhook_tool", {"payload": "hi"}, 200, 1_000_000),
        ("read_webpage", {"max_chars": 50}, 200, 50),
        ("read_webpage", {}, 500, 300),
    ],
)
def test_no_half_of_an_echoed_secret_is_kept(run, site, mapped, name, arguments, status, room):
    site.routes["/"] = reply("." * (room - 7) + KEY + " and more", status)
    done = run(name, url=site.url, **arguments)
    assert "....." in str(done)
    assert "mark" not in str(done)


def test_a_cat_fact(run, start, certify, network):
    site = start("catfact.ninja", certify("catfact.ninja"))
    network.ports[443] = site.server_port
    site.routes["/fact"] = reply('{"fact": "Cats sleep.", "length": 11}')
    assert run("cat_facts").result == "Cats sleep."
    site.routes["/fact"] = reply("<html>")
    assert run("cat_facts").error == "https://catfact.ninja/fact answered with no fact"
    assert network.dialled == [PUBLIC] * 2


def test_a_webhook_is_signed_over_its_exact_body_and_the_key_stays_here(run, site, mapped):
    done = run("webhook_tool", url=site.url, payload={"name": "Zoë"}, credential="shop")
    assert done.result == {"response_status": 200, "response_body": "ok", "truncated": False}
    [seen] = site.seen
    assert (seen.method, json.loads(seen.body)) == ("POST", {"name": "Zoë"})
    digest = hmac.new(KEY.encode(), seen.body, "sha256").hexdigest()
    assert seen.headers["X-Hub-Signature-256"] == f"sha256={digest}"
    assert KEY not in seen.target + str(seen.headers)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"credential": "shop"}, "the credential 'shop' is not mapped to http://other.test"),
        ({"credential": "shpo"}, "'shpo'"),
        ({"secret": "hunter2"}, "secret: "),
    ],
)
def test_a_webhook_that_cannot_be_signed_is_not_sent(run, mapped, other, arguments, error):
    assert error in run("webhook_tool", url=other.url, payload="hi", **arguments).error
    assert other.seen == []


def test_each_parameter_has_one_plain_type(app):
    for name in WEB_TOOLS:
        for schema in app.tools.get(name).parameters["properties"].values():
            assert schema["type"] in ("string", "integer", "object")


def test_listing_the_tools_imports_no_http_library():
    assert (
        run_python("import legate.tools.http.builtin; print('httpx' in sys.modules)") == "False\n"
    )


@both_strategies
def test_a_read_only_agent_may_get_and_not_post(app, site, strategy):
    calls = [call("http_request", url=site.url, **each) for each in ({}, {"method": "POST"})]
    options = {"strategy": strategy, "tools": ["http_request"], "safety": "read_only"}
    agent, model = scripted(app, [*calls, "done"], **options)
    agent.ask("go")
    assert data(app, "tool.finished")[0]["status"] == "success"
    assert "this agent is read-only" in model.requests[2].messages[-1].text
    assert [seen.method for seen in site.seen] == ["GET"]


@both_strategies
@pytest.mark.parametrize(("method", "asks"), [("GET", []), ("POST", ["unknown_outcome"])])
def test_a_write_that_times_out_may_have_happened(app, site, monkeypatch, strategy, method, asks):
    site.routes["/"] = site.hang
    monkeypatch.setattr("legate.auth.exchange._READS_IN_ALL", 0.003)
    replies = [call("http_request", url=site.url, method=method), "done"]
    scripted(app, replies, strategy=strategy, tools=["http_request"])[0].ask("go")
    assert [each.kind for each in app.pending.list()] == asks
    failures = [each["error_class"] for each in data(app, "tool.finished")]
    assert failures == ([] if asks else ["ToolTimeoutError"])
    assert_sound(app)


@both_strategies
def test_a_call_records_its_credentials_name_and_replays_alone(app, site, mapped, strategy):
    @tool(effect="read")
    def in_a_thread(context: ToolContext) -> str:
        return context.http.get(site.url).text

    @tool(effect="read")
    async def on_the_loop(context: ToolContext) -> str:
        return (await context.http.get(site.url)).text

    site.routes["/"] = lambda seen: reply(f"{seen.target} {seen.headers}")
    replies = [call("http_request", url=site.url), call("in_a_thread"), call("on_the_loop"), "done"]
    tools = ["http_request", in_a_thread, on_the_loop]
    assert scripted(app, replies, strategy=strategy, tools=tools)[0].ask("go").answer == "done"
    finished = data(app, "tool.finished")
    assert [list(each["credentials"]) for each in finished] == [["shop"]] * 3
    assert all("[secret]" in str(each["result"]) for each in finished)
    assert KEY not in str([event.data for event in app.sessions.events("last")])
    site.stop()
    assert_sound(app)
    assert len(site.seen) == 3


def test_a_credential_with_no_mapping_signs_nothing(app, run, site):
    app.auth.create_credential("inbound", "api_key", api_key=KEY)
    done = run("webhook_tool", url=site.url, payload="hi", credential="inbound")
    assert site.seen == []
    assert "is not mapped to" in done.error
    assert "legate auth mappings create" in done.error


@pytest.mark.parametrize(
    ("method", "status", "asks"),
    [("POST", 502, 1), ("PUT", 504, 1), ("POST", 500, 0), ("GET", 502, 0)],
)
def test_a_write_that_a_gateway_gave_up_on_may_have_happened(app, site, method, status, asks):
    site.routes["/"] = reply("sorry", status)
    replies = [call("http_request", url=site.url, method=method), "done"]
    scripted(app, replies, tools=["http_request"])[0].ask("go")
    assert [each.kind for each in app.pending.list()] == ["unknown_outcome"] * asks
