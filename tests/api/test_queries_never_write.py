"""No query appends to the log, even where a project's files have changes that are not saved."""

from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

from legate import Legate
from legate.api import create_app
from legate.application.actors import acting_as
from tests.api.serving import TOKEN, served
from tests.api.web.visitors import Visitor
from tests.kit import scripted

pytestmark = pytest.mark.slow

QUERIES = {
    "actions": {"list": ()},
    "agents": {"list": ()}
    | dict.fromkeys(("status", "get", "load", "team", "history", "export"), ("clerk",)),
    "audit": dict.fromkeys(("log", "verify", "public_key", "checkpoint"), ()),
    "auth": dict.fromkeys(("status", "credentials", "schemes", "mappings"), ())
    | dict.fromkeys(("credential", "scheme", "identity"), ("clerk",)),
    "invariants": {"list": ()},
    "knowledge": {"revisions": ()},
    "pending": {"list": ()},
    "plans": {"list": ()},
    "resources": {"list": (), "types": (), "get": ("clerk",)},
    "sessions": {"list": (), "replay": (), "diff": ("first", "first")}
    | dict.fromkeys(("request", "context"), ("first", 5))
    | dict.fromkeys(
        ("get", "events", "messages", "runs", "state", "tool_calls", "usage"), ("first",)
    ),
    "skills": {"list": (), "get": ("clerk",)},
    "subscriptions": {"list": ()},
    "schedules": {"list": ()},
    "timers": {"due": ()},
    "tokens": {"list": (), "holder": ("nobody",)},
    "tools": {"list": (), "get": ("calculator",)},
    "webhooks": {"log": ()},
}
AUDITED = "/api/v1/sessions/{session_id}/export"


@pytest.fixture
def project(home):
    """The agent `clerk` has changed since it was saved, and `porter` and a skill are new."""
    for folder in ("agents", "skills", "data"):
        Path(folder).mkdir()
    Path("legate.toml").touch()
    Path("agents/clerk.yaml").write_text("name: clerk\ndescription: Before.")
    with Legate() as app:
        app.agents.stop("clerk")
        app.auth.create_credential("clerk", "oauth2", client_id="shop")
        urls = {"authorization_url": "https://id.example/a", "token_url": "https://id.example/t"}
        app.auth.create_scheme("clerk", "oauth2", **urls)
        app.auth.create_mapping("crm.example", "clerk", "clerk")
        app.resources.add("clerk", "directory", "data")
        scripted(app, ["Hello."])[0].ask("Hi", session_id="first")
        app.audit.public_key()  # A store makes its signing key once, on first use.
    Path("agents/clerk.yaml").write_text("name: clerk\ndescription: After.")
    Path("agents/porter.yaml").write_text("name: porter")
    Path("skills/clerk.yaml").write_text("name: clerk\ndescription: Tone.\ninstructions: Be brief.")
    with Legate(api_token=TOKEN) as app:
        yield app


def test_no_query_moves_the_log(project):
    log, wrote = project._ctx.log, []
    position = log.position()

    def watch(query):
        nonlocal position
        if position != (position := log.position()):
            wrote.append(query)

    with acting_as("newcomer"):
        for part, queries in QUERIES.items():
            for name, arguments in queries.items():
                getattr(getattr(project, part), name)(*arguments)
                watch(f"{part}.{name}")
        project.usage()
        watch("usage")

    ids = {"session_id": "first", "other_id": "first", "name": "clerk", "seq": 5, "plan_id": "0"}
    ids["run_id"] = project.sessions.runs("first")[0].run_id
    ids["digest"] = "0" * 64
    query = {"id": "first", "name": "clerk", "a": "first", "b": "first", "seq": 5}
    asgi, answered = create_app(project), 0
    with served(asgi) as api, Visitor(api.base_url, TOKEN) as browser:
        for route in iter_route_contexts(asgi.routes):
            if "GET" in (route.methods or ()) and (path := route.path_format) != AUDITED:
                for client, given in ((api, None), (browser, query)):
                    with client.stream("GET", path.format(**ids), params=given) as response:
                        answered += response.is_success
                watch(f"GET {path}")
    assert wrote == []
    assert answered > 70


def test_a_query_shows_the_files_with_the_version_that_saving_gives(project):
    listed = project.agents.list()
    assert [(row.name, row.version, row.status, row.description) for row in listed[1:]] == [
        ("clerk", 2, "stopped", "After."),
        ("porter", 1, "running", ""),
    ]
    history = project.agents.history("clerk")
    assert [(row.version, row.saved) for row in history] == [(1, True), (2, False)]
    assert history[1].changed == ["description"]

    assert project.agents.stop("clerk") == listed[1]
    assert [row.saved for row in project.agents.history("clerk")] == [True, True]
    assert project.agents.list() == listed
