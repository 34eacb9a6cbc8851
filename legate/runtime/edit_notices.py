"""What the models of a team are told of a call that a person has changed."""

from collections.abc import Iterable, Sequence

from legate.domain.messages import NOT_FROM_USER
from legate.domain.session.events import ToolFinished, ToolRequested
from legate.domain.session.run import Run
from legate.domain.values import Json, as_text

EDITED_IN_TASK = (
    f"{NOT_FROM_USER} In this task, a person changed a call of {{}} before approving it. That is "
    "their decision: do not make up the difference, and report what was really done."
)
_NOTICE = (
    f"{NOT_FROM_USER} A person changed a call of {{}} before approving it{{}}. That is their "
    "decision: do not make up the difference, and go by what was really done."
)


def edit_notice(call: ToolRequested, arguments: dict[str, Json], dropped: Sequence[str]) -> str:
    """What the model that made a call is told. `dropped` are the tools that were to follow it."""
    text = (
        f"{NOT_FROM_USER} A person changed this call before approving it. Its arguments were "
        f"{as_text(arguments)}, not {as_text(call.arguments)}. That is their decision: do not "
        "repeat the call or make up the difference, and report what was really done."
    )
    if dropped:
        text += f" These steps were to follow it, and have not run: {', '.join(dropped)}."
    return text


def edit_notices(run: Run, outcomes: Iterable[ToolFinished]) -> list[str]:
    """A notice for each of these calls that was edited, or whose task had an edited call."""
    notices = []
    for end in outcomes:
        notices += [_NOTICE.format(tool, "") for tool in end.edited]
        call, given = run.steps[end.address][0], end.arguments
        if given and isinstance(call, ToolRequested) and isinstance(call.arguments, dict):
            changed = {k: v for k, v in given.items() if (k, v) not in call.arguments.items()}
            notices.append(_NOTICE.format(end.tool, f", to have {as_text(changed)}"))
    return notices
