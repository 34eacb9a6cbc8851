"""Attachments that a provider has refused, and that would make every later turn fail too."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from legate.domain.attachments import Attachment
from legate.domain.messages import Message, ModelError
from legate.domain.session.events import ModelFailed, ModelRequested, Path
from legate.domain.session.run import Run

_ABOUT_THE_ACCOUNT = (401, 402, 403, 404, 429)
# Gemini answers a bad key with 400, as Anthropic does an account without credit.
_ACCOUNT_WORDS = re.compile(r"api.?key|credit balance|billing|usage limit", re.I)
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
    refused_in_tasks: set[str] = field(default_factory=set)
    """Those that were refused in a linked session. Later tasks go without them."""
    untried: set[str] = field(default_factory=set)
    """Those that no model has replied to yet."""
    _suspects: dict[Path, tuple[str, ...]] = field(default_factory=dict)

    def blamed(self, files: Iterable[Attachment], error: ModelError) -> tuple[str, ...]:
        """The attachments that a failure is put down to: the untried ones, if there are any."""
        names_a_file = error.status in (413, 415) or bool(_ABOUT_A_FILE.search(str(error)))
        of_account = error.status in _ABOUT_THE_ACCOUNT or _ACCOUNT_WORDS.search(str(error))
        if of_account or (error.retryable and not names_a_file):
            return ()
        sent = {each.digest for each in files} - self.refused
        return tuple(sorted(sent & self.untried or (sent if names_a_file else ())))

    def suspects(self, path: Path) -> tuple[str, ...]:
        """Those that a model has just refused in this branch of the run."""
        return self._suspects.get(path, ())

    def add(self, attachments: Iterable[Attachment]) -> None:
        """A file that is sent again gets another try."""
        for each in attachments:
            self.untried.add(each.digest)
            self.refused.discard(each.digest)
            self.refused_in_tasks.discard(each.digest)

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
