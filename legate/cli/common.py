"""What commands share: options, the application, prompts and the printing of lists."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar, cast

import typer

from legate.cli.layout import table
from legate.cli.remote import choice, program
from legate.cli.terminal import complain, err, out, stdout_reserved
from legate.domain.errors import NotFoundError
from legate.domain.wording import count, short_id

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.projections.records import SessionRow

T = TypeVar("T")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only the result.")]
Force = Annotated[bool, typer.Option("--force", help="Do not ask first.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="Give at most N rows.")]
AgentName = Annotated[str, typer.Argument(metavar="NAME", help="The agent's name.")]
SessionId = Annotated[
    str, typer.Argument(metavar="ID", help="A session's id, a unique prefix of it, or `last`.")
]
WHOLE_ID = "A session's whole id, 8 or more characters of a generated one, or `last`."
WholeId = Annotated[str, typer.Argument(metavar="ID", help=WHOLE_ID)]
NewId = Annotated[str | None, typer.Option("--as", metavar="NEW_ID", help="The new session's id.")]
Full = Annotated[bool, typer.Option("--full", help="Clip nothing.")]
PublicKey = Annotated[
    str | None, typer.Option(metavar="KEY", help="Who must have signed: the key, or a file of it.")
]

_SCREENFUL = 50
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def group(purpose: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=purpose,
        callback=need_command,
        invoke_without_command=True,
        rich_markup_mode=None,
        add_completion=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )


def many(flag: str, metavar: str, purpose: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{purpose} Repeatable.")


def option(metavar: str, purpose: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=purpose)


def user_option(purpose: str) -> Any:
    return typer.Option("--user-id", "--user", metavar="ID", help=purpose)


def need_command(context: typer.Context) -> None:
    if not context.invoked_subcommand:
        err.text(context.get_help())
        raise typer.Exit(2)


@contextmanager
def open_app(autoload: bool = True) -> Iterator["Legate"]:
    """The application. While it is open, only `out` reaches standard output."""
    from legate.application.app import Legate, jobs_of

    if choice.url is not None:
        from legate.cli.remote.app import RemoteApp

        with closing(RemoteApp(choice.url, choice.token)) as remote:
            yield cast(Legate, remote)  # It has what the commands that take --server use.
        return
    with stdout_reserved(), Legate(autoload=autoload) as app:
        try:
            yield app
        except KeyboardInterrupt:
            jobs_of(app).leave()
            raise
        if running := jobs_of(app).count:
            jobs = count(running, "background job")
            err.line((f"Waiting for {jobs}. After Ctrl-C, a job can be resumed.", "dim"))


def session_named(app: "Legate", session_id: str) -> "SessionRow | None":
    """The session with exactly this id."""
    from legate.application.finding import ExactId

    with suppress(NotFoundError):
        return app.sessions.get(ExactId(session_id))
    return None


def fail(message: str, status: int = 1) -> NoReturn:
    complain(message)
    raise typer.Exit(status)


def confirm(action: str, force: bool) -> None:
    if force:
        return
    if not sys.stdin.isatty():
        fail(f"there is no terminal to ask on; use --force to {action}", 2)
    err.write(f"Really {action}? [y/N] ")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise typer.Abort


def pairs(items: Sequence[str], form: str) -> dict[str, str]:
    """Arguments of the form NAME=VALUE."""
    found: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not (name and equals):
            fail(f"{item!r} is not of the form {form}", 2)
        if name in found:
            fail(f"{name!r} is given twice", 2)
        found[name] = value
    return found


def names_in(*lists: str) -> list[str]:
    """Of arguments of the form A,B. A name may hold a space."""
    return [name.strip() for name in ",".join(lists).split(",") if name.strip()]


def parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"))  # As in "$(cat FILE)".
    except (ValueError, RecursionError) as error:
        fail(f"{where} is not JSON ({error}); text needs double quotes", 2)


def parse_state(items: Sequence[str], option: str) -> dict[str, Any]:
    given = pairs(items, "KEY=JSON")
    return {key: parse_json(text, f"{option} {key}") for key, text in given.items()}


def parse_age(text: str) -> timedelta:
    if not (match := re.fullmatch(r"([0-9]{1,8})([smhdw])", text)):
        fail(f"{text!r} is not an age; give a number and s, m, h, d or w, as in 30d", 2)
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def screenful(limit: int | None, as_json: bool) -> int | None:
    """The limit of a list that grows without end. A program is given all of it."""
    return limit or (None if as_json else _SCREENFUL)


def print_list(
    rows: Sequence[T],
    columns: dict[str, Callable[[T], object]],
    *,
    as_json: bool,
    more: object,
    empty: str,
) -> None:
    if as_json:
        out.json(list(rows))
    elif rows:
        table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))
    else:
        err.line(empty)
    note_more(len(rows), more)


def print_removed(kind: str, name: str, as_json: bool) -> None:
    out.json({"name": name, "removed": True}) if as_json else out.line(f"{kind} {name} is removed.")


def note_more(shown: int, more: object) -> None:
    if more:
        err.line((f"There are more than these {shown:,}; raise --limit to see them.", "dim"))


def session_command(verb: str, session_id: str) -> str:
    """A command on a session, ready to paste."""
    return f"{program()} session {verb} {shlex.quote(short_id(session_id))}"


def listed_id(session_id: str) -> str:
    return short_id(session_id) if out.stream.isatty() else session_id
