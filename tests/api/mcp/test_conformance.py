"""The official conformance tool, on ordinary tools and resources of the names that it expects."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
from mcp_types import AudioContent, ImageContent

from legate import Tool, tool
from legate.api import McpOffer, create_app, mcp_caller
from tests.api.serving import TOKEN, served
from tests.kit import assert_sound
from tests.npm import installed

MANUAL = Path(__file__).parents[3] / "docs" / "mcp-server.md"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="  # noqa: E501
WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQIAAAAAAA=="
IMAGE = ImageContent(data=PNG, mime_type="image/png")
NOTE = {"type": "resource", "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "A"}}
OPTIONS = ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]


def form(**properties):
    return {"type": "object", "properties": properties}


def returning(name, value):
    return Tool.from_schema(name, "Gives a fixed result.", form(), lambda _: value, effect="read")


def asking(name, schema):
    async def ask(arguments):
        return await mcp_caller.elicit(arguments.get("message", "Fill this in."), schema)

    return Tool.from_schema(name, "Asks the user.", form(message={"type": "string"}), ask)


@tool(name="test_error_handling")
def failing():
    """Fails."""
    raise RuntimeError("it broke")


@tool(name="test_tool_with_logging")
def logging():
    """Says what it does."""
    for line in ("started", "working", "done"):
        mcp_caller.log(line)


@tool(name="test_tool_with_progress")
def progressing():
    """Says how far it is."""
    for done in (0, 50, 100):
        mcp_caller.progress(done, 100)


@tool(name="test_sampling")
async def sampling(prompt: str):
    """Asks the client's model."""
    return f"LLM response: {await mcp_caller.sample(prompt, 100)}"


TOOLS = [
    failing,
    logging,
    progressing,
    sampling,
    returning("test_simple_text", "Some text."),
    returning("test_reconnection", "Still here."),
    returning("test_image_content", IMAGE),
    returning("test_audio_content", AudioContent(data=WAV, mime_type="audio/wav")),
    returning("test_embedded_resource", NOTE),
    returning("test_multiple_content_types", [{"type": "text", "text": "Two:"}, IMAGE, NOTE]),
    asking("test_elicitation", form(username={"type": "string"}, email={"type": "string"})),
    asking(
        "test_elicitation_sep1034_defaults",
        form(
            name={"type": "string", "default": "John Doe"},
            age={"type": "integer", "default": 30},
            score={"type": "number", "default": 95.5},
            status={"type": "string", "enum": ["active", "inactive"], "default": "active"},
            verified={"type": "boolean", "default": True},
        ),
    ),
    asking(
        "test_elicitation_sep1330_enums",
        form(
            untitledSingle={"type": "string", "enum": OPTIONS},
            titledSingle={"type": "string", "oneOf": TITLED},
            legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
            untitledMulti={"type": "array", "items": {"type": "string", "enum": OPTIONS}},
            titledMulti={"type": "array", "items": {"anyOf": TITLED}},
        ),
    ),
    Tool.from_schema(
        "json_schema_2020_12_tool",
        "Has a schema with references.",
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$defs": {"address": form(street={"type": "string"}, city={"type": "string"})},
            **form(name={"type": "string"}, address={"$ref": "#/$defs/address"}),
            "additionalProperties": False,
        },
        lambda arguments: arguments,
    ),
]
RESOURCES = {
    "test://static-text": lambda: "Some text.",
    "test://static-binary": lambda: base64.b64decode(PNG),
    "test://watched-resource": lambda: "Watched.",
    "test://template/{id}/data": lambda id: {"id": id},
}


def with_token(asgi):
    """The tool has no option for a header."""

    async def add_header(scope, receive, send):
        token = (b"authorization", f"Bearer {TOKEN}".encode())
        await asgi({**scope, "headers": [*scope.get("headers", ()), token]}, receive, send)

    return add_header


def verdict(checks):
    statuses = {check["status"] for check in checks}
    if "FAILURE" in statuses:
        return "fails"
    return "warns" if "WARNING" in statuses else "passes" if "SUCCESS" in statuses else "is void"


@pytest.mark.real_servers
def test_every_server_scenario_ends_as_the_manual_says(app, tmp_path):
    program = installed("@modelcontextprotocol/conformance@0.1.16") / ".bin" / "conformance"
    api = create_app(app, mcp=McpOffer(tools=TOOLS, resources=RESOURCES))
    with served(with_token(api)) as http:
        url = str(http.base_url.join("/mcp"))
        command = [program, "server", "--url", url, "--suite", "all", "-o", tmp_path / "results"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    results = {
        re.fullmatch(r"server-(.*)-\d{4}-.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in tmp_path.glob("results/*/checks.json")
    }
    assert results, f"it needs Node 22 or newer, which .ci/install-conda installs:\n{done.stderr}"
    rows = re.findall(r"^\| (`.*`) \| (passes|warns|fails)\b", MANUAL.read_text(), re.M)
    listed = {name: result for names, result in rows for name in re.findall(r"`(.*?)`", names)}
    faults = [c["errorMessage"] for each in results.values() for c in each if "errorMessage" in c]
    assert {name: verdict(checks) for name, checks in results.items()} == listed, faults
    # Several scenarios would take an error for an answer.
    failed = [row.agent for row in app.sessions.list() if row.status != "success"]
    assert failed == ["mcp/test_error_handling"]
    assert_sound(app)
