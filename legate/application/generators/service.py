"""Generate agents and tools, from a few keys or by a model from a description."""

import hashlib
import os
import re
from pathlib import Path
from typing import Literal

from legate.application.agents.agent import Agent, agent_of
from legate.application.agents.service import OWN_NAMESPACE, Agents
from legate.application.binding.parts import check_new
from legate.application.bootstrap import Application
from legate.application.context import AppContext
from legate.application.definitions.files import write_definition
from legate.application.definitions.spec import AgentSpec
from legate.application.generators.drafts import checked_agent, checked_tool
from legate.application.generators.files import Files, file_stem
from legate.application.results import Result
from legate.application.sync import run_blocking, threaded
from legate.application.tools import Tools
from legate.domain.agent.definition import Definition
from legate.domain.errors import ConfigurationError, ConflictError, LegateError, StoreError
from legate.domain.messages import ModelError, ToolSpec
from legate.domain.system_events import ToolInstalled
from legate.domain.values import Frozen, Json
from legate.store.commands import ensure

Kind = Literal["agent", "tool"]

ATTEMPTS = 3
_MAX_DESCRIPTION_CHARS = 20_000
_FENCED = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```", re.S | re.M)
_LANGUAGES = {"agent": ("yaml", "yml", "json"), "tool": ("python", "py")}

_INSTRUCTIONS: dict[Kind, str] = {
    "agent": """\
You write the definition of an AI agent. Reply with one block of YAML and nothing else, like this:

```yaml
name: time_keeper
description: Tells the time in any city.
instruction: |
  You tell people the time. Use your tool, and answer in one sentence.
tools: [current_time]
```

The name has letters, digits and underscores. Write a thorough instruction. Use only tools \
that the request lists, or none. For a tool that would help and is not listed, add a line such as \
`# Missing tool: looks up an order`. If its tools change things, add `safety: approve_writes`. \
Name no model unless the request does.""",
    "tool": '''\
You write one tool for an AI agent. Reply with one block of Python and nothing else, like this:

```python
from legate import tool


@tool(effect="read")
def count_words(text: str) -> int:
    """Count the words of a text."""
    return len(text.split())
```

Every parameter has a type, and the docstring tells a model when to use the tool. The effect is \
"read" if it changes nothing, "idempotent" if running it twice does no harm, and otherwise "write".
For bad input, raise ToolArgumentError, from legate. Import only the standard library and legate.
For HTTP, write `async def`, add the parameter `context: ToolContext`, from legate, and use \
`response = await context.http.get(url)` and `response.json()`. For work that takes minutes, add \
`background=True`. Put no secret in the code, and no call outside a function.''',
}
_EXAMPLE_INSTRUCTION = """\
You are given an AI agent. Write one short, realistic message that a user might send it, with \
every detail that it needs to act. Reply with the message and nothing else."""


class Generated(Frozen):
    """A draft that has been neither saved nor run. `faults` are those of earlier attempts."""

    name: str
    text: str
    session_id: str
    faults: list[str]


class Generators:
    """Write agents, tools and example messages. A model's work is recorded as a session."""

    def __init__(self, ctx: AppContext, app: Application, agents: Agents, tools: Tools) -> None:
        self._ctx = ctx
        self._app = app
        self._agents = agents
        self._tools = tools

    def draft(self, kind: Kind, description: str, model: str | None = None) -> Generated:
        """Have a model write an agent's YAML or a tool's Python, and correct it until it passes."""
        if not 0 < len(message := description.strip()) <= _MAX_DESCRIPTION_CHARS:
            raise ConfigurationError(
                f"a description has 1 to {_MAX_DESCRIPTION_CHARS:,} characters"
            )
        if kind == "agent":
            self._ctx.project.agents  # noqa: B018  A broken project is no fault of the model's.
            tools = [_summary(tool) for tool in self._tools.list() if tool.kind == "plain"]
            message = "\n".join([message, "", "The tools that exist:", *tools])
        session_id, faults = None, list[str]()
        with self._writer(kind, _INSTRUCTIONS[kind], model) as writer:
            while len(faults) < ATTEMPTS:
                result = writer.ask(message, session_id=session_id)
                if result.best_effort != "truncated":  # A shorter draft may yet fit.
                    _answered(result)
                session_id = result.session_id
                try:
                    text = _code_in(result, kind)
                    name = self.check_agent(text).name if kind == "agent" else self.check_tool(text)
                    return Generated(name=name, text=text, session_id=session_id, faults=faults)
                except StoreError:
                    raise
                except LegateError as fault:
                    faults.append(str(fault))
                    message = f"That cannot be used: {fault}\nWrite all of it again, corrected."
        raise ModelError(
            f"the model wrote no usable {kind} in {ATTEMPTS} attempts; the last: {faults[-1]} "
            f"(`legate session show {session_id}` has them all)"
        )

    def example(self, name: str) -> str:
        """Have an agent's own model write a message to try the agent with."""
        agent = self._agents.status(name)
        about = [f"Name: {name}", agent.description, agent.definition.instruction]
        tools = [_summary(tool) for tool in self._tools.list() if tool.name in agent.tools]
        with self._writer("example", _EXAMPLE_INSTRUCTION, agent.model or None) as writer:
            return _said(_answered(writer.ask("\n".join(filter(None, [*about, *tools])))))

    def check_agent(self, text: str) -> Definition:
        """Check a drafted agent, and return its definition."""
        return checked_agent(self._ctx, text, [row.name for row in self._agents.list()])

    def check_tool(self, text: str) -> str:
        """Check a drafted tool without running it, and return its name."""
        return checked_tool(self._ctx, text)

    def install_tool(self, text: str) -> str:
        """Write a drafted tool to the project, and load it in this process. Returns its name."""
        ctx = self._ctx
        if not ctx.settings.allow_runtime_tool_load:
            raise ConfigurationError("allow_runtime_tool_load is off, so download the tool instead")
        name, sha256 = self.check_tool(text), hashlib.sha256(text.encode()).hexdigest()
        installed = ToolInstalled(name=f"{name} {os.urandom(4).hex()}", tool=name, sha256=sha256)
        actor_id = run_blocking(ctx.actor_id())
        run_blocking(ensure(ctx.log, "tool", installed.name, lambda: installed, actor_id))
        ctx.project.add_tool(name, text)
        return name

    def agent_file(self, folder: Path | None, keys: dict[str, Json], webhook: bool) -> Files:
        """Return the YAML file of a new agent with these keys, without writing it."""
        project, stem = self._ctx.project, file_stem(keys["name"])
        hook = {"secret": f"ENV:{re.sub('[^A-Z0-9]', '_', stem.upper())}_WEBHOOK_SECRET"}
        definition = Definition.parse(keys | {"webhook": hook if webhook else None}, "the agent")
        check_new(self._ctx, AgentSpec.of(definition))
        file = (folder or (project.root or Path()) / "agents") / f"{stem}.yaml"
        if (other := project.agents.get(definition.name)) and other.file != file.absolute():
            raise ConflictError(f"{other.file} defines the agent {definition.name!r} already")
        return {file: write_definition(definition, as_json=False)}

    draft_async = threaded(draft)
    example_async = threaded(example)
    check_agent_async = threaded(check_agent)
    check_tool_async = threaded(check_tool)
    install_tool_async = threaded(install_tool)
    agent_file_async = threaded(agent_file)

    def _writer(self, subject: str, instruction: str, model: str | None) -> Agent:
        definition = Definition(
            name=f"{OWN_NAMESPACE}{subject}-writer",
            description=f"Writes {subject}s.",
            instruction=instruction,
            planning_strategy="react",
        )
        return agent_of(AgentSpec(definition, other_model=model), self._app)


def _answered(result: Result) -> Result:
    if not result.success:
        raise ModelError(f"{result.error_message} (session {result.session_id})")
    return result


def _said(result: Result) -> str:
    return str(result.answer).rpartition("</think>")[2].strip()


def _code_in(result: Result, kind: Kind) -> str:
    if result.best_effort == "truncated":
        raise ModelError("the reply was cut off at the model's output limit, so make it shorter")
    text = _said(result)
    blocks = sorted(_FENCED.findall(text), key=lambda block: block[0] not in _LANGUAGES[kind])
    return str(blocks[0][1] if blocks else text).strip() + "\n"


def _summary(tool: ToolSpec) -> str:
    return f"- {tool.name}: {tool.description.partition(chr(10))[0]}"
