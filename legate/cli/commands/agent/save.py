"""`legate agent save`: an option for each key of a definition."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from legate.cli.app import open_app
from legate.cli.options import AgentName, flag, option
from legate.cli.parsing import names_in, pairs, parse_json, parse_state
from legate.cli.render.terminal import err, print_outcome

if TYPE_CHECKING:
    from legate.application.agents.service import AgentRow

_NESTED = ("budget", "prices")
_LISTS = (
    "skills",
    "knowledge",
    "language_servers",
    "tools",
    "sub_agents",
    "can_delegate_to",
    "fallback_models",
)


def save(
    name: AgentName,
    description: Annotated[str | None, option("TEXT", "What the agent is for.")] = None,
    instruction: Annotated[str | None, option("TEXT", "Its system prompt.")] = None,
    tools: Annotated[
        list[str] | None, option("A,B", "Its tools; replaces the list.", "--tools", "-t")
    ] = None,
    model: Annotated[str | None, option("NAME", "Its model, as provider/name.")] = None,
    temperature: Annotated[float | None, option("N", "From 0 to 2.")] = None,
    model_settings: Annotated[
        str | None, option("JSON", 'Such as {"max_output_tokens": 2000}; replaces them all.')
    ] = None,
    fallback_models: Annotated[
        list[str] | None, option("A,B", "Models to try in order; replaces the list.")
    ] = None,
    planning_strategy: Annotated[
        Literal["plan", "react"] | None, typer.Option(help="How it chooses its calls.")
    ] = None,
    fallback_mode: Annotated[
        Literal["error", "echo"] | None, typer.Option(help="What it does with no valid plan.")
    ] = None,
    output_type: Annotated[str | None, option("JSON", "The JSON Schema of its answers.")] = None,
    max_iterations: Annotated[
        int | None, option("N", "Most rounds of calls, or plans, per run.")
    ] = None,
    max_replans: Annotated[int | None, option("N", "New plans after failed steps.")] = None,
    max_history_messages: Annotated[int | None, option("N", "Earlier messages it sees.")] = None,
    context_window: Annotated[
        int | None, option("N", "Its model's context size, in tokens.")
    ] = None,
    context_budget: Annotated[int | None, option("N", "Tokens for retrieved fragments.")] = None,
    max_result_chars: Annotated[
        int | None, option("N", "Most characters of a result it sees.")
    ] = None,
    max_retries: Annotated[int | None, option("N", "Retries of a failed model call.")] = None,
    model_timeout: Annotated[float | None, option("N", "Seconds a model call may take.")] = None,
    timeout: Annotated[float | None, option("N", "Seconds a run may take.")] = None,
    approval_timeout: Annotated[
        float | None, option("N", "Seconds until an approval expires.")
    ] = None,
    safety: Annotated[str | None, option("PROFILE", "read-only, approve-writes, or JSON.")] = None,
    budget: Annotated[
        list[str] | None, option("KEY=N", "Set a limit, as run_tokens=9000; the others stay.")
    ] = None,
    prices: Annotated[
        list[str] | None,
        option("KEY=N", "input=, output=, cache_read=, cache_write=: dollars a million tokens."),
    ] = None,
    type: Annotated[
        Literal["llm", "sequential", "parallel", "loop", "graph", "tool", "a2a"] | None,
        option("WORD", "llm, sequential, parallel, loop, graph, tool or a2a."),
    ] = None,
    sub_agents: Annotated[
        list[str] | None, option("A,B", "Its sub-agents; replaces the list.")
    ] = None,
    can_delegate_to: Annotated[
        list[str] | None, option("A,B", "Agents it may delegate to; replaces the list.")
    ] = None,
    skills: Annotated[
        list[str] | None, option("A,B", "Its skills, or *; replaces the list.")
    ] = None,
    knowledge: Annotated[
        list[str] | None, option("A,B", "Resources it searches; replaces the list.")
    ] = None,
    language_servers: Annotated[
        list[str] | None, option("A,B", "Its lsp.* resources; replaces the list.")
    ] = None,
    output_key: Annotated[str | None, option("KEY", "The state key that gets its answer.")] = None,
    loop_condition: Annotated[
        str | None, option("EXPRESSION", "What ends a loop, as `score > 8`.")
    ] = None,
    child_timeout: Annotated[float | None, option("N", "Seconds each child may take.")] = None,
    url: Annotated[str | None, option("URL", "Where the remote A2A agent is.", "--url")] = None,
    mcp_servers_json: Annotated[
        str | None, option("JSON", "Its MCP servers: a list, or another client's file.")
    ] = None,
    webhook_enabled: Annotated[
        bool | None,
        flag("--webhook-enabled/--webhook-disabled", "Turn its webhook on or off."),
    ] = None,
    webhook_secret: Annotated[
        str | None, option("SECRET", "ENV:NAME, a credential, or a secret to store as one.")
    ] = None,
    others: Annotated[
        list[str] | None, option("KEY=JSON", "Set any key that a file can have.", "--set")
    ] = None,
    unset: Annotated[
        list[str] | None,
        option("KEY", "Return a key, or a part such as budget.run_tokens, to its default."),
    ] = None,
) -> None:
    """Create an agent, or change the keys given."""
    options = dict(locals())
    from legate.domain.agent.definition import Definition

    given: dict[str, Any] = dict.fromkeys(key.replace("-", "_") for key in unset or ())
    whole = [key for key in Definition.model_fields if key not in _NESTED]
    given |= {key: options[key] for key in whole if options.get(key) is not None}
    for key in _LISTS:
        if options[key] is not None:
            given[key] = names_in(*options[key])
    if output_type is not None:
        given["output_type"] = parse_json(output_type, "--output-type")
    if model_settings is not None:
        given["model_settings"] = parse_json(model_settings, "--model-settings")
    if mcp_servers_json is not None:
        given["mcp_servers"] = mcp_servers_json
    if safety and safety.lstrip().startswith("{"):
        given["safety"] = parse_json(safety, "--safety")
    for key in _NESTED:
        given |= {f"{key}.{part}": n for part, n in pairs(options[key] or (), "KEY=N").items()}
    if webhook_enabled is not None:
        given["webhook.enabled"] = webhook_enabled
    given |= parse_state(others or (), "--set") | {"name": name}
    with open_app() as app, ExitStack() as secrets:
        if webhook_secret is not None:
            from legate.application.credentials.inline_secrets import named_secret

            stored = named_secret(app.auth, webhook_secret, f"webhook-{name}")
            given["webhook.secret"] = secrets.enter_context(stored)
        row = app.agents.save(**given)
    if webhook_enabled and (hook := row.definition.webhook) and not hook.secret:
        err.warn("Without --webhook-secret, deliveries need the server's global secret.")
    print_saved(row)


def agent_json(row: "AgentRow") -> dict[str, Any]:
    return {"agent": row.name, **dict(row)}


def print_saved(row: "AgentRow") -> None:
    print_outcome(agent_json(row), f"Agent {row.name} is saved as version {row.version}.")
