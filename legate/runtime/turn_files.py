"""Which attachments a turn hands to its tools, its delegates and the steps after it."""

from legate.domain.attachments import Attachment
from legate.domain.session.deferred import still_current
from legate.domain.session.events import ToolRequested
from legate.runtime.attachments import fitted, returned_by_tools
from legate.runtime.behaviour import behaviour_of
from legate.runtime.turn import Turn


def files_returned(turn: Turn) -> tuple[Attachment, ...]:
    """The files of the turn's calls' results so far, as the callbacks have left them."""
    run = turn.journal.run
    if not behaviour_of(run).passes_files_on:
        return ()
    follows = run.started.follows if turn.follows_up else None
    before = follows.files_of(turn.member) if follows else ()
    return tuple(dict.fromkeys((*before, *returned_by_tools(turn.conversation))))


def files_for_task(turn: Turn, request: ToolRequested) -> tuple[Attachment, ...]:
    """The files of the input that the model may see, and then those of the calls' results."""
    run, given = turn.journal.run, turn.shown_input(turn.branch).attachments
    if request.address not in run.origins and behaviour_of(run).passes_files_on:
        given = still_current(given, run, turn.journal.session.history)
    return (*given, *(each for each in files_returned(turn) if each not in given))


def files_that_fit(turn: Turn, agent: str, files: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
    """The files for a message to that agent: all the user's, and as many as fit of tools'."""
    run = turn.journal.run
    if not (files and behaviour_of(run).passes_files_on):
        return files
    asked = run.started.follows or run.started
    return fitted(files, asked.attachments, turn.run_context.blueprint(turn.branch, agent))


def files_for_code(
    turn: Turn, attachments: tuple[Attachment, ...], end: int
) -> tuple[tuple[Attachment, ...], tuple[Attachment, ...]]:
    """An input's own files, and the user's earlier ones, for a turn that began at `end`."""
    started = turn.journal.session.started
    carried = started.earlier_attachments if started else ()
    own = tuple(each for each in attachments if each not in carried)
    earlier = dict.fromkeys((*carried, *turn.files_sent(end)))
    return own, tuple(each for each in earlier if each not in own)
