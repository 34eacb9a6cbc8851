"""`legate agent`: saved definitions and their versions."""

import shlex
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from legate.cli.chat import chat
from legate.cli.common import (
    AgentName,
    AsJson,
    Force,
    Limit,
    Quiet,
    confirm,
    group,
    names_in,
    open_app,
    option,
    pairs,
    parse_json,
    parse_state,
    print_list,
)
from legate.cli.execute import execute
from legate.cli.files import Output, Replace, check_target
from legate.cli.generating import add_ai_generate
from legate.cli.layout import fields
from legate.cli.remote import choice
from legate.cli.starting import generate
from legate.cli.terminal import err, out
from legate.domain.text import safe

if TYPE_CHECKING:
    from legate.application.agents import AgentRow, VersionRow
    from legate.application.app import Legate

commands = group()
commands.command()(execute)
commands.command()(chat)
commands.command()(generate)
add_ai_generate(commands, "agent")

_BY_PARTS = ("budget", "prices")
_LISTS = ("skills", "knowledge", "language_servers", "tools", "sub_agents", "can_delegate_to")


@commands.command()
def save(
    name: AgentName,
    description: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the agent is for.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Its system prompt.")
    ] = None,
    tools: Annotated[
        list[str] | None, typer.Option("--tools", "-t", metavar="A,B", help="All of its tools.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its model, as provider/name.")
    ] = None,
    temperature: Annotated[float | None, option("N", "From 0 to 2.")] = None,
    planning_strategy: Annotated[
        Literal["plan", "react"] | None, typer.Option(help="How it chooses its calls.")
    ] = None,
    fallback_mode: Annotated[
        Literal["error", "echo"] | None, typer.Option(help="What it does with no valid plan.")
    ] = None,
    output_type: Annotated[
        str | None, typer.Option(metavar="JSON", help="The JSON Schema of its answers.")
    ] = None,
    max_iterations: Annotated[int | None, option("N", "Rounds of calls, or plans, a run.")] = None,
    max_replans: Annotated[int | None, option("N", "New plans after failed steps.")] = None,
    max_history_messages: Annotated[int | None, option("N", "Earlier messages it sees.")] = None,
    context_window: Annotated[int | None, option("N", "Tokens that its model can take.")] = None,
    context_budget: Annotated[int | None, option("N", "Tokens for retrieved fragments.")] = None,
    max_result_chars: Annotated[int | None, option("N", "How much it sees of a result.")] = None,
    max_retries: Annotated[int | None, option("N", "Retries of a failed model call.")] = None,
    model_timeout: Annotated[float | None, option("N", "Seconds a model call may take.")] = None,
    timeout: Annotated[float | None, option("N", "Seconds a run may take.")] = None,
    approval_timeout: Annotated[
        float | None, option("N", "Seconds until an approval expires.")
    ] = None,
    safety: Annotated[
        str | None, typer.Option(metavar="PROFILE", help="read-only, approve-writes, or JSON.")
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=N", help="Set a limit, as run_tokens=9000; the others stay."),
    ] = None,
    prices: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=N", help="input= and output=, in dollars a million tokens."),
    ] = None,
    type: Annotated[
        Literal["llm", "sequential", "parallel", "loop", "graph", "tool", "a2a"] | None,
        typer.Option(metavar="WORD", help="llm, sequential, parallel, loop, graph, tool or a2a."),
    ] = None,
    sub_agents: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="All of the agents beneath it.")
    ] = None,
    can_delegate_to: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="All that it may hand a task to.")
    ] = None,
    skills: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="All of its skills, or *.")
    ] = None,
    knowledge: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="All the resources that it searches.")
    ] = None,
    language_servers: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="All of its lsp.* resources.")
    ] = None,
    output_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The state key that gets its answer.")
    ] = None,
    loop_condition: Annotated[
        str | None, typer.Option(metavar="EXPRESSION", help="What ends a loop, as `score > 8`.")
    ] = None,
    child_timeout: Annotated[float | None, option("N", "Seconds each child may take.")] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where the remote A2A agent is.")
    ] = None,
    mcp_servers_json: Annotated[
        str | None, typer.Option(metavar="JSON", help="Its MCP servers: a list, or `mcpServers`.")
    ] = None,
    webhook_enabled: Annotated[
        bool | None,
        typer.Option("--webhook-enabled/--webhook-disabled", help="Whether it takes deliveries."),
    ] = None,
    webhook_secret: Annotated[
        str | None,
        typer.Option(metavar="SECRET", help="ENV:NAME, a credential, or a secret to store as one."),
    ] = None,
    others: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=JSON", help="Set any key that a file can have."),
    ] = None,
    unset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY", help="Return a key, or a part such as budget.run_tokens, to its default."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create an agent, or change the keys given."""
    options = dict(locals())
    from legate.domain.definition import Definition

    given: dict[str, Any] = dict.fromkeys(key.replace("-", "_") for key in unset or ())
    whole = [key for key in Definition.model_fields if key not in _BY_PARTS]
    given |= {key: options[key] for key in whole if options.get(key) is not None}
    for key in _LISTS:
        if options[key] is not None:
            given[key] = names_in(*options[key])
    if output_type is not None:
        given["output_type"] = parse_json(output_type, "--output-type")
    if mcp_servers_json is not None:
        given["mcp_servers"] = parse_json(mcp_servers_json, "--mcp-servers-json")
    if safety and safety.lstrip().startswith("{"):
        given["safety"] = parse_json(safety, "--safety")
    for key in _BY_PARTS:
        given |= {f"{key}.{part}": n for part, n in pairs(options[key] or (), "KEY=N").items()}
    if webhook_enabled is not None:
        given["webhook.enabled"] = webhook_enabled
    given |= parse_state(others or (), "--set") | {"name": name}
    with open_app() as app, ExitStack() as secrets:
        if webhook_secret is not None:
            from legate.application.webhook_secrets import named_secret

            stored = named_secret(app.auth, webhook_secret, f"webhook-{name}")
            given["webhook.secret"] = secrets.enter_context(stored)
        row = app.agents.save(**given)
    if webhook_enabled and (hook := row.definition.webhook) and not hook.secret:
        err.line(("Without --webhook-secret, deliveries need the server's global secret.", "warn"))
    _print_saved(row, as_json)


@commands.command("list")
def list_(limit: Limit = None, as_json: AsJson = False) -> None:
    """List the agents."""
    with open_app() as app:
        agents = app.agents.list()
        rows = [_as_json(row) for row in agents]
        print_list(
            rows[:limit],
            {
                "NAME": lambda row: row["name"],
                "STATUS": lambda row: row["status"],
                "MODEL": lambda row: row["model"],
                "TOOLS": lambda row: len(row["tools"]),
                "DESCRIPTION": lambda row: row["description"],
            },
            as_json=as_json,
            more=limit and rows[limit:],
            empty="There are no agents yet; `legate agent save NAME` makes one.",
        )
        _note_orphans(app, agents[:limit])


@commands.command()
def status(name: AgentName, as_json: AsJson = False) -> None:
    """Show an agent's definition, and whether it takes runs."""
    with open_app() as app:
        row = app.agents.status(name)
        if as_json:
            out.json(_as_json(row))
            return
        shown = {"name": row.name, "status": row.status, "version": row.version}
        shown |= {"owner": row.owner} if row.owner else {}
        # Keys without a value are left out, and so are the unset parts of a nested one.
        every = row.definition.model_dump(mode="json", exclude_none=True)
        shown |= {key: value for key, value in every.items() if value not in ([], {})}
        shown |= row.definition.model_dump(mode="json", exclude_defaults=True)
        fields(shown | {"model": row.model})
        _note_orphans(app, [row])


@commands.command()
def start(name: AgentName, quiet: Quiet = False, as_json: AsJson = False) -> None:
    """Check that an agent loads and connects, and let it take runs."""
    with open_app() as app:
        row = app.agents.start(name)
        _print(
            row, f"Agent {row.name} is running{row.model and f', on {row.model}'}.", as_json, quiet
        )


@commands.command()
def stop(
    name: AgentName, force: Force = False, quiet: Quiet = False, as_json: AsJson = False
) -> None:
    """Refuse new runs of an agent until it is started."""
    with open_app() as app:
        confirm(f"stop agent {app.agents.status(name).name}", force)
        row = app.agents.stop(name)
        _print(row, f"Agent {row.name} is stopped.", as_json, quiet)


@commands.command()
def delete(name: AgentName, force: Force = False, as_json: AsJson = False) -> None:
    """Delete an agent. Its sessions and its history stay."""
    with open_app() as app:
        confirm(f"delete agent {app.agents.status(name).name}", force)
        app.agents.delete(name)
        if as_json:
            out.json({"agent": name, "status": "deleted"})
        else:
            out.line(f"Agent {name} is deleted.")


@commands.command()
def export(
    name: AgentName,
    format: Annotated[
        Literal["yaml", "json", "mermaid"] | None,
        typer.Option(help="Default: yaml, or json for FILE.json. mermaid draws it and its team."),
    ] = None,
    output: Output = None,
    force: Replace = False,
    as_json: AsJson = False,
) -> None:
    """Print an agent's definition, or write it to a file."""
    with open_app() as app:
        if not output:
            text = app.agents.export(name, "json" if as_json else format or "yaml")
            # Escaping a control would change what YAML says. JSON survives it, and is YAML too.
            out.text(text if safe(text) == text else app.agents.export(name, "json"))
            return
        format = format or ("json" if output.suffix.lower() == ".json" else "yaml")
        check_target(output, force)
        output.write_text(app.agents.export(name, format), "utf-8")
        if as_json:
            out.json({"agent": name, "file": str(output), "format": format})
        else:
            out.line(f"Agent {name} is exported to {output}.")


@commands.command("import")
def import_(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A YAML or JSON definition.")],
    as_json: AsJson = False,
) -> None:
    """Save the agent that a file defines."""
    with open_app() as app:
        _print_saved(app.agents.import_file(file), as_json)


@commands.command()
def history(name: AgentName, limit: Limit = None, as_json: AsJson = False) -> None:
    """List an agent's versions, ending with the newest."""
    with open_app() as app:
        rows = app.agents.history(name)
        print_list(
            rows[-limit:] if limit else rows,
            {
                "VERSION": lambda row: row.version,
                "TIME": lambda row: row.time,
                "ACTOR": lambda row: row.actor,
                "CHANGED": _change,
            },
            as_json=as_json,
            more=limit and rows[limit:],
            empty="There are no versions.",
        )


@commands.command()
def rollback(
    name: AgentName,
    to: Annotated[int, typer.Option(metavar="VERSION", help="The version to restore.")],
    as_json: AsJson = False,
) -> None:
    """Save an earlier version as the newest."""
    with open_app() as app:
        _print_saved(app.agents.rollback(name, to), as_json)


def _note_orphans(app: "Legate", rows: "list[AgentRow]") -> None:
    from legate.application.app import core_of

    for row in rows:
        if row.owner and not choice.url and not core_of(app).project.has_file(row.owner):
            stays = f"{row.owner} is gone, but the saved agent stays"
            err.line(
                (f"{stays}; `legate agent delete {shlex.quote(row.name)}` removes it.", "warn")
            )


def _change(row: "VersionRow") -> str:
    restored = f" (restores version {row.restored_from})" if row.restored_from else ""
    return ", ".join(row.changed) + restored


def _as_json(row: "AgentRow") -> dict[str, Any]:
    return {"agent": row.name, **dict(row)}


def _print_saved(row: "AgentRow", as_json: bool) -> None:
    _print(row, f"Agent {row.name} is saved as version {row.version}.", as_json)


def _print(row: "AgentRow", sentence: str, as_json: bool, quiet: bool = False) -> None:
    if as_json:
        out.json(_as_json(row))
    else:
        out.line(row.status if quiet else sentence)
