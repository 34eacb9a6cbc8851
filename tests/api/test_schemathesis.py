"""Generated requests against a server process that can reach nothing and start nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.serving import TOKEN
from tests.api.test_queue import server_process

SEALED_SERVER = """
    import os, sys
    from legate import Legate
    from legate.api.server import serve
    from tests.api.test_queue import clerk

    def seal(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.posix_spawn"):
            raise PermissionError("this server is sealed")

    sys.addaudithook(seal)
    os.environ["LEGATE_RATE_LIMIT"] = "1000000"
    with Legate() as app:
        agent = clerk(app)
        agent.ask("to-ann", session_id="first", state={"colour": "red"})
        agent.ask("to-boss", session_id="second")
        app.auth.create_credential("clerk", "api_key", api_key="some-long-key")
        serve(app, "127.0.0.1", 0, lambda url, token, link: print(url, flush=True))
"""
CHECKS = (
    *("not_a_server_error", "status_code_conformance", "content_type_conformance"),
    *("response_headers_conformance", "response_schema_conformance"),
    *("unsupported_method", "ignored_auth"),
)
ENDING = """
[[operations]]
include-path-regex = "/stream$"
parameters = { "query.follow" = false }
"""
EXISTING = """
[[operations]]
include-method = "DELETE"
enabled = false

# A GET of this path is one of /plans/{plan_id}, which gives 422 for the id, not 405.
[[operations]]
include-path = "/api/v1/plans/recover"
enabled = false

[parameters]
"path.session_id" = "first"
"path.other_id" = "second"
"path.name" = "clerk"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "phases"),
    [(ENDING, "fuzzing"), (ENDING + EXISTING, "coverage,fuzzing")],
    ids=["any names", "real names"],
)
def test_no_request_gets_a_500_or_breaks_the_schema(home, config, phases):
    Path("schemathesis.toml").write_text(config)
    with server_process(SEALED_SERVER) as (_, client):
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run"),
            *(str(client.base_url.join("/openapi.json")), "--checks", ",".join(CHECKS)),
            *("--header", f"Authorization: Bearer {TOKEN}", "--phases", phases),
            *("--seed", "1", "--max-examples", "10", "--suppress-health-check", "all"),
            *("--generation-database", "none", "--no-color", "--warnings", "off"),
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
