"""What the other models of a team are told of a call that a person has changed."""

from collections.abc import Iterable

from legate.domain.messages import NOT_FROM_USER
from legate.domain.session.events import ToolFinished, ToolRequested
from legate.domain.session.run import Run
from legate.domain.values import as_text

_NOTICE = (
    f"{NOT_FROM_USER} A person changed a call of {{}} before approving it{{}}. That is their "
    "decision: do not make up the difference, and go by what was really done."
)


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
