"""Attachments that a provider has refused, and that would make every later turn fail too."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from legate.domain.attachments import Attachment
from legate.domain.messages import Message, ModelError
from legate.domain.session.events import ModelFailed, ModelRequested, Path
from legate.domain.session.run import Run

_ABOUT_THE_ACCOUNT = (401, 402, 403, 404, 429)
_ABOUT_A_FILE = re.compile(
    r"image|audio|pdf|document|attachment|media.?type|mime|\bfiles?\b|multi-?modal|\bvision"
    r"|content.{0,30}(string|type)",
    re.I,
)


@dataclass
class Refusals:
    """A session's refused attachments, by digest.

    A refusal counts once its run has ended without a reply, so a retry or another model still
    gets the files.
    """

    refused: set[str] = field(default_factory=set)
    untried: set[str] = field(default_factory=set)
    """Those that no model has replied to yet."""
    _suspects: dict[Path, tuple[str, ...]] = field(default_factory=dict)

    def blamed(self, messages: Iterable[Message], error: ModelError) -> tuple[str, ...]:
        """The attachments that a failure is put down to: the untried ones, if there are any."""
        names_a_file = error.status in (413, 415) or bool(_ABOUT_A_FILE.search(str(error)))
        if error.status in _ABOUT_THE_ACCOUNT or (error.retryable and not names_a_file):
            return ()
        sent = _digests(messages) - self.refused
        return tuple(sorted(sent & self.untried or (sent if names_a_file else ())))

    def add(self, attachments: Iterable[Attachment]) -> None:
        """A file that is sent again gets another try."""
        for each in attachments:
            self.untried.add(each.digest)
            self.refused.discard(each.digest)

    def take_reply(self, run: Run, request: ModelRequested) -> None:
        self._suspects.pop(request.path, None)
        if self.untried:
            self.untried -= _digests(run.expand(request.messages))

    def take_failure(self, failed: ModelFailed) -> None:
        if failed.refused:
            self._suspects[failed.path] = failed.refused

    def end_run(self) -> None:
        while self._suspects:
            self.refused.update(self._suspects.popitem()[1])
            self.untried -= self.refused


def _digests(messages: Iterable[Message]) -> set[str]:
    return {each.digest for message in messages for each in message.attachments}
