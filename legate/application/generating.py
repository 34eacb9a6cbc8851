"""Having a model write an agent, a tool or a message to try, in a recorded session."""

import re
from collections.abc import Callable
from typing import Literal

from legate.application.agent import Agent, agent_of
from legate.application.agents import OWN_NAMESPACE
from legate.application.app import Legate, core_of
from legate.application.drafts import Draft, checked_agent, checked_tool
from legate.application.results import Result
from legate.application.sources import Source
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError, LegateError, ModelError, StoreError
from legate.domain.messages import ToolSpec
from legate.domain.values import Frozen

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
planning_strategy: react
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
_CHECKS: dict[Kind, Callable[[Legate, str], Draft]] = {"agent": checked_agent, "tool": checked_tool}


class Generated(Frozen):
    """`faults` are those of the attempts before this one. Nothing has been saved or run."""

    name: str
    text: str
    session_id: str
    faults: list[str]


def generate(app: Legate, kind: Kind, description: str, model: str | None = None) -> Generated:
    if not 0 < len(description.strip()) <= _MAX_DESCRIPTION_CHARS:
        raise ConfigurationError(f"a description has 1 to {_MAX_DESCRIPTION_CHARS:,} characters")
    message, session_id, faults = _request(app, kind, description), None, list[str]()
    with _writer(app, kind, _INSTRUCTIONS[kind], model) as writer:
        while len(faults) < ATTEMPTS:
            result = _answered(writer.ask(message, session_id=session_id))
            session_id = result.session_id
            try:
                draft = _CHECKS[kind](app, _code_in(result, kind))
                return Generated(
                    name=draft.name, text=draft.text, session_id=session_id, faults=faults
                )
            except StoreError:
                raise
            except LegateError as fault:
                faults.append(str(fault))
                message = f"That cannot be used: {fault}\nWrite all of it again, corrected."
    raise ModelError(
        f"the model wrote no usable {kind} in {ATTEMPTS} attempts; the last: {faults[-1]} "
        f"(`legate session show {session_id}` has them all)"
    )


def example_for(app: Legate, name: str) -> str:
    """A message to try the agent with, written by its own model."""
    agent = app.agents.status(name)
    about = [f"Name: {name}", agent.description, agent.definition.instruction]
    tools = [_summary(tool) for tool in app.tools.list() if tool.name in agent.tools]
    with _writer(app, "example", _EXAMPLE_INSTRUCTION, agent.model or None) as writer:
        return _said(_answered(writer.ask("\n".join(filter(None, [*about, *tools])))))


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


def _writer(app: Legate, subject: str, instruction: str, model: str | None) -> Agent:
    definition = Definition(
        name=f"{OWN_NAMESPACE}{subject}-writer",
        description=f"Writes {subject}s.",
        instruction=instruction,
        planning_strategy="react",
    )
    return agent_of(Source(definition, other_model=model), app)


def _request(app: Legate, kind: Kind, description: str) -> str:
    if kind == "tool":
        return description.strip()
    core_of(app).project.agents  # noqa: B018  A broken project is no fault of the model's.
    tools = [_summary(tool) for tool in app.tools.list() if tool.kind == "plain"]
    return "\n".join([description.strip(), "", "The tools that exist:", *tools])


def _summary(tool: ToolSpec) -> str:
    return f"- {tool.name}: {tool.description.partition(chr(10))[0]}"
