"""The reference servers from npm."""

import json
from pathlib import Path

import pytest

from legate import Agent
from legate.testing import ScriptedModel, call
from tests.kit import data, run_python
from tests.npm import installed
from tests.tools.mcp.kit import offered

pytestmark = pytest.mark.real_servers


def server(name, *args):
    """Reached through a link, which the test removes."""
    package = f"@modelcontextprotocol/server-{name}"
    Path(name).symlink_to(installed(f"{package}@2026.8.31") / package)
    return {"command": "node", "args": [f"{name}/dist/index.js", *args], "trust_hints": True}


def test_an_agent_uses_both_and_the_session_replays_with_them_gone(app, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "dot.png").write_bytes(bytes(300))
    note = str(folder / "note.txt")
    servers = {"files": server("filesystem", str(folder)), "all": server("everything", "stdio")}
    script = [
        call("write_file", path=note, content="Buy lamps."),
        [
            call("read_text_file", path=note),
            call("read_text_file", path=str(tmp_path / "outside.txt")),
            call("read_media_file", path=str(folder / "dot.png")),
            call("get-sum", a=2, b=40),
            call("get-tiny-image"),
            call("get-structured-content", location="Chicago"),
            call("get-resource-links", count=1),
        ],
        "Done.",
    ]
    model = ScriptedModel(script)
    keys = {"mcp_servers": {"mcpServers": servers}, "planning_strategy": "react"}
    with Agent("real", model=model, app=app, **keys) as agent:
        assert agent.ask("Take a note.").answer == "Done."

    results = [m.text for m in model.requests[-1].messages if m.role == "tool"]
    _, read, denied, media, total, image, weather, links = results
    assert Path(note).read_text() == read == "Buy lamps."
    assert "'files' says that read_text_file failed: Access denied" in denied
    assert media == "[attachment: image/png, 300 bytes]"
    assert "42" in total
    assert "[attachment: image/png, " in image
    assert len(image) < 300
    assert "temperature" in json.loads(weather)
    assert "[link: " in links
    assert {each["server"] for each in data(app, "tool.requested")} == {"files", "all"}
    assert [offered(app)[name].effect for name in ("read_text_file", "move_file")] == [
        "read",
        "write",
    ]

    Path("filesystem").unlink()
    Path("everything").unlink()
    Path(note).unlink()
    code = """
        from legate import Legate

        print(Legate().sessions.replay().identical, "mcp" in sys.modules)
    """
    assert run_python(code) == "1 False\n"
    assert not Path(note).exists()
