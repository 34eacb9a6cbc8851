"""Every key of a definition as a field of a form, and back."""

import re
from typing import Any, Literal, NamedTuple, get_args

from legate.api.web.forms import Fields
from legate.application.definitions.files import checked_definition
from legate.domain.agent.definition import HOOKS, ONLY_FOR, ONLY_FOR_PLAN, AgentType, Definition
from legate.domain.limits import Budget
from legate.domain.values import Json, as_text
from legate.formatting.text import safe
from legate.formatting.yaml import read_yaml, write_yaml

Kind = Literal["text", "long", "number", "choice", "flag", "ticks", "lines", "yaml"]


class Field(NamedTuple):
    """A form field for one key of a definition. `example` is its placeholder."""

    key: str
    label: str
    kind: Kind = "text"
    hint: str = ""
    example: str = ""
    choices: tuple[str, ...] = ()

    @property
    def types(self) -> tuple[str, ...]:
        """The agent types that have this key; empty for all. A remote agent's tool is fixed."""
        return ("llm", "tool") if self.key == "tools" else ONLY_FOR.get(self.key, ())

    @property
    def seen_by(self) -> tuple[str, ...]:
        """The agent types whose form shows this field; empty for all."""
        return self.types or (("llm",) if self.key in _OF_A_MODEL else ())


_OF_A_MODEL = ("planning_strategy", "instruction", "temperature", "fallback_mode", "max_replans")
# Their defaults depend on each other, so the form fills in none of them.
_OF_A_STRATEGY = ("planning_strategy", "max_iterations", *ONLY_FOR_PLAN)
_JSON_FILE = re.compile(r'\s*(\{\s*"|\{?\s*/[/*])')
_MCP = "files:\n  command: npx\n  args: [-y, '@modelcontextprotocol/server-filesystem', ./data]"
_NODES = "draft:\n  instruction: Write it.\nreview: another-agent"
_EDGES = "- {from: draft, to: review}\n- {from: review, to: end, condition: state.ok}"

GROUPS: dict[str, list[Field]] = {
    "Agent": [
        Field("name", "Name", example="support"),
        Field("type", "Type", "choice", choices=get_args(AgentType)),
        Field("description", "Description", hint="Other agents choose it by this."),
        Field("model", "Model", hint="Empty: the default.", example="openai/gpt-5-mini"),
        Field("fallback_models", "Fallback models", "lines", "One a line, tried in order."),
        Field("planning_strategy", "Strategy", "choice", choices=("react", "plan")),
        Field("instruction", "Instruction", "long", "It may be a template: {{ state.key }}."),
        Field("tools", "Tools", "ticks"),
        Field("url", "Remote agent's address", example="https://agents.example.com/a2a/billing"),
        Field("sub_agents", "Sub-agents", "lines", "One a line, in order."),
        Field("loop_condition", "Loop until", example="state.done"),
        Field("entry_node", "First node", example="draft"),
        Field("nodes", "Nodes", "yaml", "An agent's name, or its keys.", _NODES),
        Field("edges", "Edges", "yaml", "The first that holds is taken.", _EDGES),
        Field("answer", "Answer template", hint="Empty: the last agent's answer."),
        Field("arguments", "The tool's arguments", "yaml", example="message: '{{ input }}'"),
    ],
    "Delegation and MCP": [
        Field("can_delegate_to", "May delegate to", "ticks"),
        Field("max_delegation_depth", "Deepest delegation", "number"),
        Field("child_timeout", "Seconds for each child", "number"),
        Field("mcp_servers", "MCP servers", "yaml", "Another client's file will do.", _MCP),
    ],
    "Context": [
        Field("skills", "Skills", "lines", "One a line; * is all of the project's."),
        Field("knowledge", "Knowledge", "lines", "Indexed resources, one a line."),
        Field("language_servers", "Language servers", "lines", "Resources, one a line."),
        Field("context_window", "Tokens in the model's window", "number"),
        Field("context_budget", "Tokens for fragments", "number"),
    ],
    "Safety": [
        Field("safety.approve_writes", "A person approves each write", "flag"),
        Field("safety.read_only", "Only tools that read may run", "flag"),
        Field("approval_timeout", "Seconds to approve", "number"),
        Field("safety.allow", "Allow only these tools", "lines", "One a line; * is any text."),
        Field("safety.deny", "Deny these tools", "lines", "One a line; * is any text."),
    ],
    "Output": [
        Field("output_key", "State key for the answer"),
        Field("temperature", "Temperature", "number"),
        Field("model_settings", "Model settings", "yaml", example="max_output_tokens: 2000"),
        Field("fallback_mode", "With no valid plan", "choice", choices=("error", "echo")),
        Field("output_type", "JSON Schema of the answer", "yaml", example="type: object"),
    ],
    "Limits": [
        Field("max_iterations", "Iterations", "number", "Empty: 25 for react, otherwise 8."),
        Field("max_replans", "New plans after a failure", "number", "For plan. Empty: 2."),
        Field("max_retries", "Retries of a model", "number"),
        Field("max_history_messages", "Earlier messages kept", "number"),
        Field("max_result_chars", "Characters of a result", "number"),
        Field("model_timeout", "Seconds for a model", "number"),
        Field("timeout", "Seconds for a run", "number"),
    ],
    "Budget": [
        *(
            Field(f"budget.{key}", "{1} a {0}".format(*key.split("_")).capitalize(), "number")
            for key in Budget.model_fields
        ),
        Field("prices.input", "Dollars a million tokens in", "number"),
        Field("prices.output", "Dollars a million tokens out", "number"),
        Field("prices.cache_read", "Dollars a million read from a cache", "number"),
        Field("prices.cache_write", "Dollars a million written to a cache", "number"),
    ],
    "Webhook": [
        Field("webhook.enabled", "Take deliveries", "flag"),
        Field("webhook.allow_unsigned", "Take unsigned ones", "flag"),
        Field("webhook.secret", "Secret", hint="ENV:NAME or a credential, never the secret."),
        Field("webhook.validator", "Validator"),
        Field("webhook.transformer", "Message", "long", "A template, or module:function."),
        Field("webhook.session_extractor", "Session id", hint="A template, or module:function."),
    ],
    "Callbacks": [
        Field("deps", "Dependencies", example="module:function"),
        *(
            Field(
                f"{hook}_callback", hook.replace("_", " ").capitalize(), example="module:function"
            )
            for hook in HOOKS
        ),
    ],
}
FIELDS = [field for group in GROUPS.values() for field in group]


def shown(definition: Definition | None) -> dict[str, Any]:
    """Return each field's initial value: a list for checkboxes, and text for the rest."""
    return {field.key: _spelled(field, value) for field, value in _values(definition).items()}


def changed_groups(definition: Definition | None) -> list[str]:
    """Return the groups that have a field which is not at its default."""
    now, empty = shown(definition), shown(None)
    return [
        name for name, group in GROUPS.items() if any(now[f.key] != empty[f.key] for f in group)
    ]


def read(fields: Fields, original: Definition | None) -> Definition:
    """Build a definition from the form.

    An untouched field keeps its original value, since a browser may not send it back exactly.
    """
    keys: dict[str, Any] = {}
    for field, value in _values(original).items():
        if field.types and fields["type"] not in field.types:
            continue
        if field.kind == "ticks":
            ticked = [*fields.all(field.key), *_lines(fields[f"{field.key}.more"], ",")]
            value = list(dict.fromkeys([*(name for name in value if name in ticked), *ticked]))
        elif fields.text(field.key) != _as_sent(field, _spelled(field, value)):
            value = _parsed(field, fields.text(field.key))
        outer, _, inner = field.key.partition(".")
        if not inner:
            keys[outer] = value
        elif value is not None and value is not False:
            keys.setdefault(outer, {})[inner] = value
    if "webhook" in keys:
        keys["webhook"].setdefault("enabled", False)
    return checked_definition(keys, "the agent")


def _values(definition: Definition | None) -> dict[Field, Json]:
    definition = definition or Definition.parse({"name": "new"}, "").model_copy(update={"name": ""})
    brief, whole = definition.written(), definition.model_dump(mode="json")
    values = {}
    for field in FIELDS:
        outer, _, inner = field.key.partition(".")
        value = (brief if field.kind == "yaml" or outer in _OF_A_STRATEGY else whole).get(outer)
        values[field] = (value or {}).get(inner) if inner else value
        if field.key == "safety.deny":
            values[field] = values[field] or None
    return values


def _spelled(field: Field, value: Json) -> Any:
    match field.kind, value:
        case "ticks", _:
            return value
        case "choice", None:
            return field.choices[0]
        case _, None | False:
            return ""
        case "flag", _:
            return "on"
        case "lines", _:
            return "\n".join(value)
        case "yaml", _:
            return write_yaml(value)
    return as_text(value).removesuffix(".0") if field.kind == "number" else value


def _as_sent(field: Field, text: str) -> str:
    return safe(text).replace("\n", "") if field.kind == "text" else safe(text)


def _parsed(field: Field, text: str) -> Json:
    if not text.strip():
        return None
    match field.kind:
        case "flag":
            return True
        case "lines":
            return _lines(text, "\n")
        case "yaml" if field.key == "mcp_servers" and _JSON_FILE.match(text):
            return text  # It may have comments, which YAML would not take for that.
        case "yaml":
            return read_yaml(text, field.key)
    return text if field.kind == "long" else text.strip()


def _lines(text: str, separator: str) -> list[str]:
    return [name.strip() for name in text.split(separator) if name.strip()]
