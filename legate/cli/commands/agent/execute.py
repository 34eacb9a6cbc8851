"""`legate agent execute`, and what it shares with `chat`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from legate.cli.files import read_text
from legate.cli.options import AgentName, Quiet, argument, many, option, user_option
from legate.cli.parsing import parse_state
from legate.cli.render.result import run_and_report, warning_of_ended_run
from legate.domain.errors import NotFoundError

if TYPE_CHECKING:
    from legate.application.results import OnEvent, Result
    from legate.cli.backend import Backend
    from legate.domain.attachments import Attachment

SessionOption = Annotated[
    str | None,
    option("ID", "Continue this session, or `last`. An unknown id starts it."),
]
UserOption = Annotated[str | None, user_option("Whose session it is.")]
AttachOption = Annotated[
    list[Path] | None, many("--attach", "FILE", "Send this image, PDF, audio or text file too.")
]


def execute(
    name: AgentName,
    task: Annotated[str, argument("TASK", "The message, or - to read standard input.")],
    attach: AttachOption = None,
    session_id: SessionOption = None,
    user_id: UserOption = None,
    state: Annotated[
        list[str] | None, option("KEY=JSON", "Set a key of the session's state.")
    ] = None,
    transfer_to: Annotated[
        str | None, option("AGENT", "Hand the task to this delegate of it.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Give an agent one task, and print its answer."""
    values = parse_state(state or (), "--state")
    files = read_attachments(attach)
    text = read_text(None).removesuffix("\n") if task == "-" else task

    def run(app: "Backend", on_event: "OnEvent | None") -> "Result":
        agent = app.agents.get(name)
        try:
            found = resolve_session(app, session_id)
            with warning_of_ended_run(app, found):
                ask = agent.ask if transfer_to is None else partial(agent.transfer_to, transfer_to)
                user = ... if user_id is None else user_id
                return ask(
                    text,
                    attachments=files,
                    session_id=found,
                    user_id=user,
                    state=values,
                    on_event=on_event,
                )
        finally:
            agent.stop()

    run_and_report(run, quiet)


def read_attachments(files: list[Path] | None) -> list["Attachment"]:
    from legate.domain.attachments import Attachment

    return [Attachment(file) for file in files or ()]


def resolve_session(app: "Backend", given: str | None) -> str | None:
    """Expand `last` or a generated id's prefix. Any other text is a whole id, perhaps new."""
    from legate.application.results import AmbiguousId

    try:
        return given and app.sessions.full_id(given, to_change=True)
    except NotFoundError as error:
        if given == "last" or isinstance(error, AmbiguousId):
            raise
    return given
