"""Keep what a provider has blocked out of the history, or it would block every later turn."""

from collections.abc import Sequence

from legate.domain.messages import Message
from legate.domain.session.events import HistoryCompacted, ModelFailed, ModelResponded
from legate.domain.session.run import Run
from legate.runtime.guardrails import WITHHELD

_RESULT_WITHHELD = "[The call has ended, but its result was withheld.]"


def ends_blocked(run: Run) -> bool:
    """True if a provider has blocked a request of the run, and no model has replied since."""
    for _, (*_, outcome) in sorted(run.steps.items(), reverse=True):
        if isinstance(outcome, ModelResponded | HistoryCompacted):
            break
        if isinstance(outcome, ModelFailed) and outcome.blocked:
            return True
    return False


def withheld(conversation: Sequence[Message]) -> list[Message]:
    """Withhold all since the model last spoke. It had accepted what came before."""
    spoken = (n + 1 for n, message in enumerate(conversation) if message.role == "assistant")
    accepted = max(spoken, default=0)
    return [*conversation[:accepted], *map(_emptied, conversation[accepted:])]


def _emptied(message: Message) -> Message:
    text = _RESULT_WITHHELD if message.role == "tool" else WITHHELD
    return message.model_copy(update={"text": text, "attachments": ()})
