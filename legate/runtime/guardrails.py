"""What the history keeps of an input that callbacks have screened. The log keeps the original."""

from dataclasses import dataclass, field

from legate.domain.messages import Message
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import Path

WITHHELD = Message(role="user", text="[This message was withheld.]")


@dataclass
class Screening:
    """What the callbacks of a run's agents have made of its input."""

    rewrites: dict[Path, Message] = field(default_factory=dict)
    blocked: bool = False
    """True if a callback answered in a model's place."""
    sent: bool = False
    """True if a model was given the input as it is."""

    def kept(self, input: Message, team: Blueprint, answered: bool) -> Message:
        """The input as later turns see it. One that no callback got to pass is withheld."""
        if self.rewrites:
            return self.rewrites[min(self.rewrites)]
        if self.sent or (answered and not self.blocked):
            return input
        return WITHHELD if {"before_agent", "before_model"}.intersection(team.hooks) else input


def rewritten(prompt: Message, before: list[Message], after: list[Message]) -> Message:
    """What has taken the place of the `prompt`, in a request whose messages a callback replaced."""
    if prompt in after:
        return prompt
    place = len(before) - 1 - before[::-1].index(prompt)
    if len(before) == len(after) and after[place].role == "user":
        return after[place]
    new = [each for each in after if each.role == "user" and each not in before]
    return new[-1] if new else WITHHELD
