"""What the application's commands share: settings, the project, the log and its read models."""

from __future__ import annotations

import logging
import os
import re
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

from legate import forks
from legate.application.actors import actor_name
from legate.application.keyring import Keyring
from legate.application.rewinds import check_for_rewind
from legate.application.settings import Settings, with_dotenv_hint
from legate.application.sync import run_blocking
from legate.domain.agent.mcp import is_secret_name
from legate.domain.errors import ConfigurationError
from legate.domain.events import DomainEvent
from legate.domain.session.events import StepEvent
from legate.models.registry import KEY_VARIABLES
from legate.projections.records import Event
from legate.runtime.masking import Masker
from legate.store.bootstrap import recorder_at
from legate.store.commands import Decide, actor_id, execute
from legate.store.log import Log
from legate.store.rows import Recorded, to_datetime
from legate.store.stream import Aggregate, Stream

if TYPE_CHECKING:
    from legate.application.definitions.project import Project
    from legate.projections.projector import Projector
    from legate.projections.queries import Queries

A = TypeVar("A", bound=Aggregate)

_SECRET_VARIABLES = (
    *KEY_VARIABLES.values(),
    *("GEMINI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "HF_TOKEN",
)
# Long, with a digit, and no path: a plain word would be masked in ordinary text.
_KEY = re.compile(r"(?![/~.])(?=.*[0-9])(?=.*[A-Za-z])\S{16,}")

_logger = logging.getLogger("legate")


class AppContext:
    """The store is opened, and SQLAlchemy imported, only when something needs them."""

    def __init__(self, settings: Settings, autoload: bool) -> None:
        self.settings = settings
        self.secret_variables = frozenset(_SECRET_VARIABLES)
        self._autoload = autoload
        self._log: Log | None = None
        self._projector: Projector | None = None
        self._opening = forks.lock()
        self._closers: list[Callable[[], object]] = []
        self._close = weakref.finalize(self, _close_all, self._closers)

    def close(self) -> None:
        self._close()

    def on_close(self, stop: Callable[[], object]) -> None:
        self._closers.append(stop)

    @property
    def log(self) -> Log:
        with self._opening:
            if not self._log:
                self._log = self._open_log()
                self._closers.append(self._log.close)
            return self._log

    @property
    def projector(self) -> Projector:
        from legate.projections.projector import Projector

        with self._opening:
            if not self._projector:
                self._projector = Projector(self.log)
                self._closers.append(self._projector.close)
            return self._projector

    @property
    def queries(self) -> Queries:
        from legate.projections.queries import Queries

        return Queries(self.projector)

    @cached_property
    def project(self) -> Project:
        from legate.application.definitions.project import Project

        return Project(self.settings.project, self._autoload)

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self.log)

    async def actor_id(self) -> str:
        return await actor_id(self.log, actor_name())

    async def execute(
        self,
        stream: Stream[A],
        decide: Decide[A],
        *,
        along: Sequence[tuple[Stream[Any], Decide[Any]]] = (),
        sync: bool = True,
    ) -> Sequence[DomainEvent]:
        """Handle a command as the current actor. See `store.commands.execute`."""
        return await execute(stream, decide, await self.actor_id(), along=along, sync=sync)

    def execute_masked(
        self, stream: Stream[A], decide: Decide[A], *along: tuple[Stream[Any], Decide[Any]]
    ) -> Sequence[DomainEvent]:
        """Handle a command from blocking code, and mask every known secret in its events."""
        mask = self.masker()

        def masked(command: Decide[Any]) -> Decide[Any]:
            return lambda state: [event.masked(mask) for event in command(state)]

        others = [(each, masked(command)) for each, command in along]
        return run_blocking(self.execute(stream, masked(decide), along=others))

    def masker(self) -> Masker:
        known = [os.environ.get(name, "").strip() for name in self.secret_variables]
        known += _keys_in_environment()
        stored = [self._log.secret, *self.keyring.secrets()] if self._log else []
        stored.append(getattr(self.settings.database, "password", ""))
        # Kept, as log lines are masked by the maskers that are alive.
        self._masker = mask = Masker([*known, self.settings.api_token, *stored])
        return mask

    def event(self, session_id: str, recorded: Recorded) -> Event:
        event: DomainEvent = recorded.event
        return Event(
            session_id=session_id,
            seq=recorded.seq,
            type=event.topic,
            time=to_datetime(recorded.time),
            actor=self.log.actor_name(recorded.actor_id),
            run_id=getattr(event, "run_id", None),
            path=list(event.path) if isinstance(event, StepEvent) else [],
            data=event.model_dump(mode="json", exclude={"run_id", "path"}),
            inherited=recorded.inherited,
        )

    def _open_log(self) -> Log:
        settings = self.settings
        try:
            log = Log(
                recorder_at(settings.database, settings.lease_seconds),
                settings.master_key,
                settings.key_file,
            )
        except ConfigurationError as error:
            raise with_dotenv_hint(error, settings) from None
        try:
            for warning in check_for_rewind(log, settings.home):
                _logger.warning("%s", warning)
        except BaseException:
            log.close()
            raise
        ignore = settings.key_file.with_name(".gitignore")
        if ignore.parent.name == ".legate" and ignore.parent.exists() and not ignore.exists():
            ignore.write_text("*\n")  # The master key must not end up in a repository.
        return log


def _close_all(closers: list[Callable[[], object]]) -> None:
    while closers:
        closers.pop()()


def _keys_in_environment() -> list[str]:
    """The values that look like keys, of the variables that are named like secrets."""
    values = (os.environ.get(name, "").strip() for name in _named_like_secrets(tuple(os.environ)))
    return [value for value in values if _KEY.fullmatch(value)]


@lru_cache(1)
def _named_like_secrets(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if is_secret_name(name) and "PUBLI" not in name.upper()]
