"""The options and arguments that several commands share, and groups of commands."""

from typing import Annotated, Any

import typer

from legate.cli.render.terminal import err


def group(purpose: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=purpose,
        callback=need_command,
        invoke_without_command=True,
        rich_markup_mode=None,
        add_completion=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )


def argument(metavar: str, purpose: str) -> Any:
    return typer.Argument(metavar=metavar, help=purpose)


def flag(name: str, purpose: str) -> Any:
    return typer.Option(name, help=purpose)


def many(name: str, metavar: str, purpose: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"{purpose} Repeatable.")


def option(metavar: str, purpose: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=purpose)


def user_option(purpose: str) -> Any:
    return typer.Option("--user-id", "--user", metavar="ID", help=purpose)


def need_command(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        err.text(context.get_help())
        raise typer.Exit(2)


Reason = Annotated[str, option("TEXT", "Why. It is recorded with your name.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only the result.")]
Force = Annotated[bool, flag("--force", "Do not ask first.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Give at most N rows.")]
AgentName = Annotated[str, argument("NAME", "The agent's name.")]
SessionId = Annotated[str, argument("ID", "A session's id, a unique prefix of it, or `last`.")]
WHOLE_ID = "A session's whole id, 8 or more characters of a generated one, or `last`."
WholeId = Annotated[str, argument("ID", WHOLE_ID)]
NewId = Annotated[str | None, typer.Option("--as", metavar="NEW_ID", help="The new session's id.")]
Full = Annotated[bool, flag("--full", "Clip nothing.")]
PublicKey = Annotated[str | None, option("KEY", "Who must have signed: the key, or a file of it.")]
