"""Patterns are only compared with URLs here: nothing is sent."""

import httpx
import pytest

from legate import ConfigurationError, ConflictError, NotFoundError, ToolAuthError
from legate.application.credentials.tool_access import CallAccess
from legate.auth.mappings import parse

PLAIN = {
    "https://api.example.com/v1/*": (
        [
            "https://api.example.com/v1",
            "https://API.Example.com.:443/v1/a?b=c#d",
            "https://api.example.com/v2/../v1/a",
            "https://api.example.com/%761/a%2Fb",
            "https://user@api.example.com/v1/",
        ],
        [
            "http://api.example.com/v1",
            "ftp://api.example.com/v1",
            "https://api.example.com:8443/v1",
            "https://api.example.com:0/v1",
            "https://api.example.com.evil.test/v1",
            "https://evilapi.example.com/v1",
            "https://a.api.example.com/v1",
            "https://api.example.com@evil.test/v1",
            "https://evil.test/https://api.example.com/v1",
            "https://evil.test/v1?u=https://api.example.com/v1",
            "https://api.example.com/v10",
            "https://api.example.com/V1",
            "https://api.example.com/v1%2Fa",
            "https://api.example.com/v1/../admin",
            "https://api.example.com/v1/%2e%2E/admin",
            "https://api.example.com/v1/%252e%252e/admin",
            "https://api.example.com/v1/..%2fadmin",
            "https://api.example.com/v1/..%5cadmin",
            "https://api.example.com/v1/..;/admin",
        ],
    ),
    "*.Example.com": (
        ["https://a.example.com", "https://a.b.example.com/x/%2e%2e/y"],
        ["https://example.com", "https://aexample.com", "http://a.example.com"],
    ),
    "http://[::1]:8080/users/*/mail": (
        ["http://[::1]:8080/users/ann/mail/1"],
        ["http://[::1]/users/ann/mail", "http://[::1]:8080/users/a/b/mail"],
    ),
    "https://bücher.example:443": (["https://xn--bcher-kva.example/"], ["https://bucher.example"]),
}
REGEXES = {
    r"^https://(eu|us)\.example\.com/v\d+/.*$": (
        ["https://EU.example.com:443/v2/a?b"],
        ["https://eu.example.com/x/v2/a", "https://eu.example.com/v2/%2e%2e/a"],
    ),
    "https?://api.example.com/a|.*": (
        ["http://api.example.com/a"],
        ["https://apixexample.com/a", "https://evil.test/a"],
    ),
    r"https://.*\.example\.com/.*": (
        ["https://a.b.example.com"],
        ["https://evil.test/.example.com/", "https://a.example.com.evil.test/"],
    ),
    r"https://[^/]+\.example\.com:8443/a": (
        ["https://x.example.com:8443/a"],
        ["https://x.example.com:8443/ab", "https://x.example.com/a"],
    ),
}


@pytest.mark.parametrize("pattern", [*PLAIN, *REGEXES])
def test_a_pattern_matches_its_own_urls_and_no_others(pattern):
    own, others = (PLAIN | REGEXES)[pattern]
    parsed = parse(pattern, pattern in REGEXES)
    assert [url for url in own + others if parsed.matches(httpx.URL(url))] == own


@pytest.mark.parametrize(
    ("pattern", "regex"),
    [
        *((each, False) for each in ("", "*", "https://*.com", "https://example.*", "*.0.0.1")),
        *(
            (f"https://a.test{end}", False)
            for end in ("*", ":0", ":99999", "/a/../b", "/?k=MARKER")
        ),
        ("https://me:MARKER@a.test", False),
        ("ftp://a.test", False),
        *((each, True) for each in (".*", r".*example\.com.*", r"https://api\.example\.com.*")),
        *((each, True) for each in (r"https://.*example\.com/.*", r"https://a\.test/(")),
    ],
)
def test_a_pattern_that_could_reach_further_than_it_seems_is_refused(pattern, regex):
    with pytest.raises(ConfigurationError, match="cannot be used") as refusal:
        parse(pattern, regex)
    assert "MARKER" not in str(refusal.value)


@pytest.fixture
def key_for(app):
    for name in ("first", "second", "own", "free"):
        app.auth.create_credential(name, "api_key", api_key=name)
    app.auth.create_mapping("https://a.test/v1", credential="first")
    app.auth.create_mapping("https://a.test", credential="second")
    app.auth.create_mapping("https://a.test/v1/mine", credential="own", agent="owner")

    async def key_for(agent, url, credential=None, headers=None):
        access = CallAccess(app._ctx, app._ctx.masker(), None, agent)
        request = httpx.Request("GET", url, headers=headers)
        assert await access.authorize(request, credential) == bool(access.used)
        return request.headers.get("X-API-Key")

    return key_for


async def test_an_agents_mappings_come_first_and_then_the_oldest(key_for):
    assert await key_for("owner", "https://a.test/v1/mine") == "own"
    assert await key_for("other", "https://a.test/v1/mine") == "first"
    assert await key_for("owner", "https://a.test/v2") == "second"
    assert await key_for("owner", "https://b.test/v1") is None


async def test_a_mapped_credential_goes_nowhere_else_even_by_name(key_for):
    assert await key_for("other", "https://b.test", "free") == "free"
    assert await key_for("other", "https://a.test/v1", "second") == "second"
    for url, credential in [("https://b.test", "first"), ("https://a.test/v1/mine", "own")]:
        with pytest.raises(ToolAuthError, match="mapped to other URLs"):
            await key_for("other", url, credential)
    with pytest.raises(ToolAuthError, match="Host header"):
        await key_for("other", "https://a.test", headers={"Host": "b.test"})


def test_a_mapping_that_could_never_work_is_refused(app, key_for):
    app.auth.create_credential("client", "oauth2", client_id="me")
    create = app.auth.create_mapping
    with pytest.raises(NotFoundError, match="did you mean 'first'"):
        create("b.test", credential="frist")
    with pytest.raises(NotFoundError, match="unknown scheme"):
        create("b.test", credential="first", scheme="nothing")
    with pytest.raises(ConfigurationError, match="cannot present a credential of type api_key"):
        create("b.test", credential="first", scheme="basic")
    with pytest.raises(ConfigurationError, match="needs a token_url"):
        create("b.test", credential="client")
    with pytest.raises(ConflictError, match="mapping 0 is for the same URLs"):
        create("A.test/v1/*", credential="free")


def test_a_mapping_that_an_older_one_hides_is_pointed_out(app, caplog):
    app.auth.create_credential("c", "api_key", api_key="some-long-key")
    for pattern in ("api.example.com/v1/admin", "api.example.com/v1", "api.example.com/v2"):
        app.auth.create_mapping(pattern, credential="c")
    assert caplog.messages == []
    app.auth.create_mapping("api.example.com/v2/*/admin", credential="c")
    assert caplog.messages[0].startswith("mapping 2 covers these URLs too")
