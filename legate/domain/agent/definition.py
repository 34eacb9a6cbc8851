"""What an agent is, as data: the keys of a YAML file and of a saved version."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, ValidationError, field_validator

from legate.domain.agent.graphs import Edge, graph_fault
from legate.domain.agent.mcp import McpServer
from legate.domain.agent.mcp_files import read_servers
from legate.domain.agent.webhook import STEPS, Webhook
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.limits import Budget, Prices, Safety, Seconds
from legate.domain.messages import ModelSettings
from legate.domain.session.state import check_key
from legate.domain.validation import unknown
from legate.domain.values import Frozen, Json, canonical, explain, texts_in

Hook = Literal[
    "before_agent", "after_agent", "before_model", "after_model", "before_tool", "after_tool"
]
HOOKS: tuple[Hook, ...] = get_args(Hook)
WORKFLOWS = ("sequential", "parallel", "loop", "graph")
DELEGATE_TASK = "delegate_task"
CHECK_JOB_STATUS = "check_job_status"
ASK_REMOTE_AGENT = "ask_remote_agent"
NOT_DONE = "It is not done, and says: "
"""How the answer of a remote agent begins whose task waits for someone."""
ONLY_FOR_PLAN = ("max_replans", "fallback_mode")
REACT_ITERATIONS = 25
AgentType = Literal["llm", "sequential", "parallel", "loop", "graph", "tool", "a2a"]

_NAME = re.compile(r"(\w[\w.-]{0,62}/)?\w[\w .-]{0,126}(?<! )")
_NODE = re.compile(r"\w[\w-]{0,62}")
_URL = re.compile(r"https?://[^\s/?#@]+(/[^\s?#]*)?")
_IMPORT = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
ONLY_FOR = {
    "tools": ("llm", "tool", "a2a"),
    "mcp_servers": ("llm", "tool"),
    **dict.fromkeys(("can_delegate_to", "skills", "knowledge", "language_servers"), ("llm",)),
    "sub_agents": ("llm", "sequential", "parallel", "loop"),
    "model_settings": ("llm",),
    "loop_condition": ("loop",),
    "child_timeout": WORKFLOWS,
    "answer": WORKFLOWS,
    "arguments": ("tool",),
    "url": ("a2a",),
    **dict.fromkeys(("entry_node", "nodes", "edges"), ("graph",)),
}

_NESTED: dict[str, type[Frozen]] = {
    "safety": Safety,
    "budget": Budget,
    "prices": Prices,
    "model_settings": ModelSettings,
    "webhook": Webhook,
}
_Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


_OTHER_NAMES = {
    "agent_type": "type",
    "model_name": "model",
    "tool_sources": "tools and mcp_servers",
    "loop_max_iterations": "max_iterations",
    "loop_timeout_seconds": "timeout",
    "parallel_timeout_seconds": "child_timeout",
    **{f"{kind}_sub_agents": "type and sub_agents" for kind in ("sequential", "parallel", "loop")},
    **{f"webhook_{part}": "webhook" for part in ("enabled", "secret", *STEPS)},
}
"""Keys of Legate for Ruby and of CleverAgents, each with the keys to use here."""


def unknown_key(key: str) -> str:
    if key in _OTHER_NAMES:
        return f"unknown key {key!r}; use {_OTHER_NAMES[key]}"
    return unknown("key", key, Definition.model_fields)


class Definition(Frozen):
    """An agent's settings.

    The fields' defaults are part of the stored format. A new definition that leaves out
    `planning_strategy` gets `react`, unless it has `max_replans` or `fallback_mode`, and with
    `react` its `max_iterations` is 25.
    """

    name: str
    type: Annotated[AgentType, _Word] = "llm"
    description: str = ""
    instruction: str = ""
    tools: tuple[str, ...] = ()
    model: str | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    model_settings: ModelSettings | None = None
    fallback_models: tuple[str, ...] = ()
    planning_strategy: Annotated[Literal["plan", "react"], _Word] = "plan"
    fallback_mode: Annotated[Literal["error", "echo"], _Word] = "error"
    output_type: dict[str, Json] | None = None
    max_iterations: Annotated[int, Field(ge=1)] = 8
    max_replans: Annotated[int, Field(ge=0)] = 2
    max_history_messages: Annotated[int, Field(ge=0)] | None = None
    context_window: Annotated[int, Field(ge=1000, le=10**9)] | None = None
    context_budget: Annotated[int, Field(ge=1, le=10**9)] | None = None
    max_result_chars: Annotated[int, Field(ge=100)] = 20_000
    max_retries: Annotated[int, Field(ge=0)] = 2
    model_timeout: Seconds = 300
    timeout: Seconds | None = None
    approval_timeout: Seconds | None = None
    safety: Safety | None = None
    budget: Budget | None = None
    prices: Prices | None = None
    output_key: str | None = None
    sub_agents: tuple[str, ...] = ()
    can_delegate_to: tuple[str, ...] = ()
    max_delegation_depth: Annotated[int, Field(ge=0, le=20)] = 5
    child_timeout: Seconds | None = None
    loop_condition: str | None = None
    answer: str | None = None
    entry_node: str | None = None
    nodes: dict[str, "str | Definition"] = {}
    edges: tuple[Edge, ...] = ()
    arguments: dict[str, Json] | None = None
    url: str | None = None
    mcp_servers: tuple[McpServer, ...] = ()
    skills: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()
    language_servers: tuple[str, ...] = ()
    webhook: Webhook | None = None
    deps: str | None = None
    before_agent_callback: str | None = None
    after_agent_callback: str | None = None
    before_model_callback: str | None = None
    after_model_callback: str | None = None
    before_tool_callback: str | None = None
    after_tool_callback: str | None = None

    @property
    def children(self) -> dict[str, str]:
        """The agents directly beneath this one, each under the key that names it."""
        nodes = {f"nodes.{node}": self.agent_of(node) for node in self.nodes}
        return {f"sub_agents.{n}": name for n, name in enumerate(self.sub_agents)} | nodes

    @property
    def delegates(self) -> tuple[str, ...]:
        """The agents that a task may be handed to."""
        return tuple(dict.fromkeys((*self.can_delegate_to, *self.sub_agents)))

    @property
    def transfers(self) -> dict[str, str]:
        """The agents that the model is offered, by the name of their tool."""
        return {f"agent_transfer_to_{name}": name for name in self.delegates if self.type == "llm"}

    @property
    def gains_tools(self) -> bool:
        """Whether it has tools that are known only once it starts."""
        return bool(self.mcp_servers or self.skills or self.knowledge or self.language_servers)

    def agent_of(self, node: str) -> str:
        agent = self.nodes[node]
        return agent if isinstance(agent, str) else agent.name

    def on_model(self, own: str, other: str) -> Self:
        """The definition for another model. `prices` are its own's, and `extra` its provider's."""
        settings = self.model_settings
        if settings and own.partition("/")[0] != other.partition("/")[0]:
            settings = settings.model_copy(update={"extra": {}})
        prices = self.prices if own == other else None
        return self.model_copy(update={"prices": prices, "model_settings": settings})

    def check_safety(self, tools: Collection[str], where: str) -> None:
        """Raise if the safety profile names a tool that is not among the whole team's `tools`."""
        if self.safety and (fault := self.safety.misspelt(tools)):
            raise ConfigurationError(f"{where}: {fault}")

    def callback_path(self, hook: Hook) -> str | None:
        path: str | None = getattr(self, f"{hook}_callback")
        return path

    @classmethod
    def parse(cls, fields: Mapping[str, Any], where: str) -> Self:
        """Check `fields`, or raise a ConfigurationError that names `where` and the key at fault.

        A key without a value has its default.
        """
        for key in fields:
            if key not in cls.model_fields:
                raise ConfigurationError(f"{where}: {unknown_key(key)}")
        for key, kind in _NESTED.items():
            inner = fields.get(key)
            if isinstance(inner, Mapping) and (surplus := inner.keys() - kind.model_fields):
                name, known = min(surplus, key=str), ", ".join(kind.model_fields)
                raise ConfigurationError(f"{where}: {key} has no key {name!r}; it has {known}")
        given = {key: value for key, value in fields.items() if value is not None}
        given = canonical(given, where)
        if isinstance(nodes := given.get("nodes"), dict) and nodes:
            given.setdefault("type", "graph")
            given["nodes"] = {
                n: _node(given.get("name"), n, keys, where) for n, keys in nodes.items()
            }
        if "url" in given and given.setdefault("type", "a2a") == "a2a":
            given["tools"] = given.get("tools") or [ASK_REMOTE_AGENT]
        if isinstance(webhook := given.get("webhook"), dict):
            given["webhook"] = {key: part for key, part in webhook.items() if part is not None}
        if "mcp_servers" in given:
            given["mcp_servers"] = read_servers(given["mcp_servers"], f"{where}: mcp_servers")
        try:
            definition = cls.model_validate(given)
        except ValidationError as error:
            raise ConfigurationError(f"{where}: {explain(error)}") from None
        if fault := next(definition._faults(), None):
            raise ConfigurationError(f"{where}: {fault}")
        if "planning_strategy" not in given:
            strategy = definition._default_strategy(given)
            definition = definition.model_copy(update={"planning_strategy": strategy})
        if "max_iterations" not in given:
            iterations = definition._default_iterations()
            definition = definition.model_copy(update={"max_iterations": iterations})
        return definition

    def written(self) -> dict[str, Json]:
        """The keys that a file needs for `parse` to give this definition."""
        keys = self.model_dump(mode="json", exclude_defaults=True)
        keys |= {"planning_strategy": self.planning_strategy, "max_iterations": self.max_iterations}
        # `plan` is written even where another key implies it, as that key may be removed later.
        if self.planning_strategy == self._default_strategy(keys) == self._default_strategy(()):
            del keys["planning_strategy"]
        if self.max_iterations == self._default_iterations():
            del keys["max_iterations"]
        for node, agent in self.nodes.items():
            if isinstance(agent, Definition):
                keys["nodes"][node] = agent.written()
        return {key: keys[key] for key in Definition.model_fields if key in keys}

    def _default_strategy(self, given: Collection[str]) -> str:
        plans = self.type != "llm" or any(key in given for key in ONLY_FOR_PLAN)
        return "plan" if plans else "react"

    def _default_iterations(self) -> int:
        if self.type == "llm" and self.planning_strategy == "react":
            return REACT_ITERATIONS
        return int(Definition.model_fields["max_iterations"].default)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError(
                "use 1 to 127 letters, digits, '_', and after the first '-', '.', ' '; "
                "a namespace may come first, as in team/helper"
            )
        return name

    @field_validator(
        "tools",
        "sub_agents",
        "can_delegate_to",
        "skills",
        "knowledge",
        "language_servers",
        "fallback_models",
        mode="before",
    )
    @classmethod
    def _check_list(cls, tools: object) -> object:
        if not isinstance(tools, list | tuple):
            raise ValueError("give a list of names, such as [one, two]")
        return tools

    @field_validator("tools")
    @classmethod
    def _check_tools(cls, tools: tuple[str, ...]) -> tuple[str, ...]:
        for name, count in Counter(tools).items():
            if count > 1:
                raise ValueError(f"two tools are named {name!r}")
        return tools

    def _faults(self) -> Iterator[str]:
        """Yield the mistakes in a new definition. One that is in the log is not checked again."""
        for key, types in ONLY_FOR.items():
            if getattr(self, key) and self.type not in types:
                yield f"{key} is for an agent of type {' or '.join(types)}, not {self.type}"
        if self.type == "graph":
            if fault := graph_fault(self.entry_node, self.nodes, self.edges):
                yield fault
        elif self.type in WORKFLOWS and not self.sub_agents:
            yield f"sub_agents: an agent of type {self.type} needs at least one"
        elif self.type == "tool" and len(self.tools) + sum(map(_tool_count, self.mcp_servers)) != 1:
            yield "tools: an agent of type tool has exactly one"
        elif self.type == "a2a" and not _URL.fullmatch(self.url or ""):
            yield "url: give the remote agent's http(s) address, with no password, query or space"
        elif self.type == "a2a" and self.tools != (ASK_REMOTE_AGENT,):
            yield "tools: a remote agent has its own"
        for server in self.mcp_servers:
            yield from (f"mcp_servers.{server.name}: {fault}" for fault in server.faults())
        if DELEGATE_TASK in self.tools and not self.delegates:
            yield f"tools: {DELEGATE_TASK} needs the agents that it may use, in can_delegate_to"
        if self.name in self.can_delegate_to:
            yield "can_delegate_to: an agent cannot delegate to itself"
        for name in self.transfers.keys() & self.tools:
            yield f"tools: {name!r} is the name of a transfer"
        for hook in HOOKS:
            if (path := self.callback_path(hook)) and not is_import(path):
                yield f"{hook}_callback: give a function, or its place as in my_module:my_function"
        if self.deps is not None and not is_import(self.deps):
            yield "deps: give a function, or its place as in my_module:my_function"
        try:
            if self.output_key is not None:
                check_key(self.output_key)
        except LegateError as error:
            yield f"output_key: {error}"
        if self.webhook:
            yield from (f"webhook.{fault}" for fault in self.webhook.faults())
        # A misspelt name in a deny list would forbid nothing. Other tools are checked at the start.
        knows_tools = not (self.children or self.delegates or self.gains_tools)
        tools = {*self.tools, CHECK_JOB_STATUS}
        if self.safety and knows_tools and (fault := self.safety.misspelt(tools)):
            yield fault
        yield from self._template_faults()

    def _template_faults(self) -> Iterator[str]:
        conditions = {f"edges.{n}.condition": edge.condition for n, edge in enumerate(self.edges)}
        conditions["loop_condition"] = self.loop_condition
        texts = [("instruction", self.instruction), ("answer", self.answer or "")]
        texts += [("arguments", text) for text in texts_in(self.arguments)]
        if self.webhook:
            texts += [(f"webhook.{step}", text) for step, text in self.webhook.templates.items()]
        written = [(key, text, True) for key, text in conditions.items() if text is not None]
        written += [(key, text, False) for key, text in texts if is_template(text)]
        if written:
            from legate.domain.templates.checks import syntax_faults

            yield from syntax_faults(written)


def _tool_count(server: McpServer) -> float:
    return math.inf if server.tools is None else sum(map(server.offers, server.tools))


def is_import(text: str) -> bool:
    return bool(_IMPORT.fullmatch(text))


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def node_name(graph: object, node: str) -> str:
    """The name of an agent that is written inside a graph."""
    return f"{graph}.{node}"


def _node(graph: object, node: str, keys: Json, where: str) -> "str | Definition":
    where = f"{where}: nodes.{node}"
    if not _NODE.fullmatch(node):
        raise ConfigurationError(f"{where}: a node's name has letters, digits, '_' and '-'")
    if isinstance(keys, str):
        return keys
    if not isinstance(keys, dict | None):
        raise ConfigurationError(f"{where}: give an agent's name, or its keys")
    return Definition.parse((keys or {}) | {"name": node_name(graph, node)}, where)
