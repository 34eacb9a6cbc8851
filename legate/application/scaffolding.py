"""A starter project, and the file of one more agent."""

import re
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from legate.application.actors import acting_as
from legate.application.agent import agent_of, source_of
from legate.application.app import Legate, core_of
from legate.application.definition_files import write_definition
from legate.application.generated_files import Files, rendered, write_files
from legate.application.sources import Source
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.messages import Reply, Request, ToolCall
from legate.domain.values import Json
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


def agent_file(app: Legate, folder: Path | None, keys: dict[str, Json], webhook: bool) -> Files:
    core, stem = core_of(app), file_stem(keys["name"])
    hook = {"secret": f"ENV:{re.sub('[^A-Z0-9]', '_', stem.upper())}_WEBHOOK_SECRET"}
    definition = Definition.parse(keys | {"webhook": hook if webhook else None}, "the agent")
    Source.of(definition).check_new(core)
    file = (folder or (core.project.root or Path()) / "agents") / f"{stem}.yaml"
    if (other := core.project.agents.get(definition.name)) and source_of(
        other
    ).file != file.absolute():
        raise ConflictError(
            f"{source_of(other).file} defines the agent {definition.name!r} already"
        )
    return {file: write_definition(definition, as_json=False)}


def file_stem(name: str) -> str:
    """A file whose name begins with `_` would not be loaded."""
    return re.sub(r"[^\w-]+", "_", name).lstrip("_") or "agent"


def _recording(texts: dict[str, str]) -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), acting_as("scaffold"):
        write_files({Path(file): text for file, text in texts.items()}, force=False)
        with Legate(home=".legate", app_name="legate") as app:
            source = replace(source_of(app.agents.get("assistant")), model=_Script())
            with agent_of(source, app) as agent:
                return app.sessions.export(
                    agent.ask("Greet Ada.", session_id="greeting").session_id
                )
