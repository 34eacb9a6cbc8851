"""A request to start a run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from legate.domain.attachments import Attachment, masked
from legate.domain.limits import InheritedLimits
from legate.domain.messages import Message
from legate.domain.session.events import FollowUp
from legate.domain.session.state import canonical_state
from legate.domain.values import Json


class Parent(NamedTuple):
    """The session that a delegated task's or a job's session is linked to."""

    stream_id: str
    app_name: str
    isolated: bool


@dataclass(frozen=True)
class RunRequest:
    """A message for a session, and the id that its run will have."""

    text: str
    session_id: str
    run_id: str
    user_id: str | None = None
    state: dict[str, Json] = field(default_factory=dict)
    transfer_to: str | None = None
    """A sub-agent or delegate that answers in place of the agent."""
    limits: InheritedLimits = field(default_factory=InheritedLimits)
    parent: Parent | None = None
    history: tuple[Message, ...] = ()
    """The earlier conversation that a new session starts with."""
    replaces: bool = False
    """True if it takes the place of the open run's input, as in a fork."""
    guest: bool = False
    """True if its sender is known to be no user, as opposed to not being named."""
    account: str | None = None
    """Whose consents its sender has, if not those of the session's user."""
    delivery: bool = False
    """True if it came by a webhook, whose sender may have chosen the session."""
    message_id: str | None = None
    """The id that an AG-UI client gave it."""
    follows: FollowUp | None = None
    instances: tuple[str, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    earlier_attachments: tuple[Attachment, ...] = ()
    task_attachments: tuple[Attachment, ...] = ()

    def masked(self, mask: Callable[[str], str]) -> Self:
        return replace(
            self,
            text=mask(self.text),
            state=canonical_state(self.state, mask),
            attachments=masked(self.attachments, mask),
            earlier_attachments=masked(self.earlier_attachments, mask),
            task_attachments=masked(self.task_attachments, mask),
        )
