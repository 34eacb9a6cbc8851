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
from legate.cli.report import note, noting_closed_run, run_and_report
from legate.domain.errors import NotFoundError

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.application.recording import OnEvent
    from legate.application.results import Result
    from legate.cli.remote.app import RemoteApp
    from legate.projections.records import Event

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
    text = read_text(None).removesuffix("\n").removesuffix("\r") if task == "-" else task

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


class Report:
    """Makes a result of a run's events. If `verbose`, it notes calls on standard error."""

    _end: "Event"

    def __init__(self, agent: str, verbose: bool) -> None:
        from legate.domain.messages import NO_USAGE

        self._verbose = verbose
        self._agent = agent
        self._usage = NO_USAGE

    def add(self, event: "Event") -> None:
        from legate.domain.messages import Usage

        if event.type in ("run.finished", "run.suspended"):
            self._end = event
        elif event.type in ("model.responded", "model.failed"):
            self._usage += Usage(**event.data.get("reply", event.data)["usage"])
        if self._verbose:
            note(event)

    def result(self, app: "Legate") -> "Result":
        from legate.application.results import Result

        end, data = self._end, self._end.data
        run = end.session_id, end.run_id or "", self._agent, self._usage
        if end.type == "run.finished":
            return Result(data["answer"], data["status"], data["error"], *run, data["best_effort"])
        pending = app.pending.list(session_id=end.session_id)
        return Result(None, "suspended", data["needs"], *run, None, pending)
