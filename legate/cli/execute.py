"""`legate agent execute`, and what it shares with `chat`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, cast

import typer

from legate.cli.common import (
    AgentName,
    AsJson,
    Quiet,
    parse_state,
    user_option,
)
from legate.cli.files import read_text
from legate.cli.remote import choice
from legate.cli.report import noting_closed_run, run_and_report
from legate.domain.errors import NotFoundError

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.application.recording import OnEvent
    from legate.application.results import Result
    from legate.cli.remote.app import RemoteApp

SessionOption = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Continue this session, or `last`. An unknown id starts it."),
]
UserOption = Annotated[str | None, user_option("Whose session it is.")]


def execute(
    name: AgentName,
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="The message, or - to read standard input.")
    ],
    session_id: SessionOption = None,
    user_id: UserOption = None,
    state: Annotated[
        list[str] | None, typer.Option(metavar="KEY=JSON", help="Set a key of the session's state.")
    ] = None,
    transfer_to: Annotated[
        str | None, typer.Option(metavar="AGENT", help="Hand the task to this delegate of it.")
    ] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Give an agent one task, and print its answer."""
    values = parse_state(state or (), "--state")
    text = read_text(None).removesuffix("\n") if task == "-" else task

    def run(app: "Legate", note: "OnEvent | None") -> "Result":
        agent = app.agents.get(name)
        try:
            found = resolve_session(app, session_id)
            with noting_closed_run(app, found):
                ask = agent.ask if transfer_to is None else partial(agent.transfer_to, transfer_to)
                return ask(text, session_id=found, user_id=user_id, state=values, on_event=note)
        finally:
            agent.stop()

    run_and_report(run, quiet=quiet, as_json=as_json)


def resolve_session(app: "Legate", given: str | None) -> str | None:
    """An unknown id starts a session, so a prefix counts only where it cannot be a new name."""
    from legate.application.app import core_of
    from legate.application.finding import AmbiguousId, find_session

    try:
        if given and choice.url:
            return cast("RemoteApp", app).sessions.to_change(given)
        return given and find_session(core_of(app).log, given, to_change=True).name
    except NotFoundError as error:
        if given == "last" or isinstance(error, AmbiguousId):
            raise
    return given
