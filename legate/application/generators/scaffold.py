"""A starter project, and the file of one more agent."""

import re
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from legate.application.actors import acting_as
from legate.application.agents.agent import agent_of
from legate.application.app import Legate
from legate.application.definitions.spec import agent_spec_of
from legate.application.generators.files import rendered, write_files
from legate.domain.errors import ConfigurationError
from legate.domain.messages import Reply, Request, ToolCall
from legate.extras import own_requirement
from legate.models.base import OnText

_FILES = (
    *("README.md", "legate.toml", "requirements.txt", "pytest.ini", ".env.example", ".gitignore"),
    *("agents/assistant.py", "agents/greeter.yaml", "tools/greeting.py", "tests/test_assistant.py"),
)


class _Script:
    """Stands in for a model, so that a new project has a recording without needing a key."""

    name = "scaffold/script"
    native_tools = True

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        if (last := request.messages[-1]).role == "tool":
            return Reply(text=last.text)
        return Reply(calls=(ToolCall(name="greet", arguments={"name": "Ada"}, id="1"),))


def scaffold(name: str, parent: Path, force: bool) -> list[Path]:
    if not re.fullmatch(r"\w[\w .-]{0,63}(?<![ .])", name):
        raise ConfigurationError(
            "a project's name has letters, digits, '_', '-', '.' and ' '; --dir says where it goes"
        )
    values = {"name": name, "requirement": own_requirement()}
    texts = {file: rendered(f"scaffold/{file.lstrip('.')}", **values) for file in _FILES}
    texts["tests/recordings/greeting.json"] = _recording(texts)
    return write_files({parent / name / file: text for file, text in texts.items()}, force)


def _recording(texts: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), acting_as("scaffold"):
        write_files({Path(file): text for file, text in texts.items()}, force=False)
        with Legate(home=".legate", app_name="legate") as app:
            source = replace(agent_spec_of(app.agents.get("assistant")), model=_Script())
            with agent_of(source, app) as agent:
                return app.sessions.export(
                    agent.ask("Greet Ada.", session_id="greeting").session_id
                )
