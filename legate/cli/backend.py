"""The interface of the commands that take `--server`.

`Legate` and `RemoteApp` both satisfy `Backend`, and mypy checks that in `open_backend`.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal, Protocol, Self, TypedDict, Unpack

from legate.application.agents.service import AgentRow, VersionRow
from legate.application.results import OnEvent, Result, UserId
from legate.application.sessions.erasure import Erasure
from legate.application.sessions.replay import Replay
from legate.application.views.diff import Comparison
from legate.application.views.request_context import RequestContext
from legate.domain.attachments import Attachment
from legate.domain.messages import Request, ToolSpec
from legate.domain.values import Json
from legate.domain.verification import Verification
from legate.projections import records
from legate.projections.records import Event, Page

UsageGroup = Literal["agent", "model", "user", "day"]


class SessionFilters(TypedDict, total=False):
    agent: str | None
    app_name: str | None
    user_id: str | None
    status: records.SessionStatus | None
    q: str | None
    limit: int | None


class PendingFilters(TypedDict, total=False):
    session_id: str | None
    agent: str | None
    limit: int | None


class AuditFilters(TypedDict, total=False):
    actor: str | None
    action: str | None
    name: str | None
    limit: int | None


class UsageFilters(TypedDict, total=False):
    agent: str | None
    model: str | None
    user_id: str | None
    since: datetime | None
    until: datetime | None


class MessageOptions(TypedDict, total=False):
    session_id: str | None
    user_id: UserId
    state: Mapping[str, Json] | None
    attachments: Sequence[Attachment] | None


class ForkOptions(TypedDict, total=False):
    input: str | None
    result: Json
    model: str | None
    allow_writes: bool
    recorded_tools: bool
    new_id: str | None


class Outcome(TypedDict, total=False):
    """How a call went, or the answer to a question."""

    result: Json
    error: str | None


class Sessions(Protocol):
    def list(self, **filters: Unpack[SessionFilters]) -> Page[records.SessionRow]: ...
    def get(self, session_id: str) -> records.SessionRow: ...
    def full_id(self, reference: str, *, to_change: bool = False) -> str: ...
    def events(self, session_id: str, *, limit: int | None = None) -> Page[Event]: ...
    def follow(self, session_id: str) -> Iterator[Event]: ...
    def messages(self, session_id: str) -> Page[records.MessageRow]: ...
    def runs(self, session_id: str) -> Page[records.RunRow]: ...
    def tool_calls(self, session_id: str) -> Page[records.ToolCallRow]: ...
    def usage(self, session_id: str) -> Page[records.UsageRow]: ...
    def state(self, session_id: str, *, at: int | None) -> dict[str, Json]: ...
    def request(self, session_id: str, seq: int) -> Request: ...
    def context(self, session_id: str, seq: int) -> RequestContext: ...
    def diff(self, a: str, b: str) -> Comparison: ...
    def export(self, session_id: str, format: Literal["json", "html"]) -> str: ...
    def resume(self, session_id: str, *, on_event: OnEvent | None) -> Result: ...
    def cancel(self, session_id: str) -> Result: ...
    def assign(self, session_id: str, user_id: str) -> records.SessionRow: ...
    def set_state(
        self, session_id: str, values: Mapping[str, Json], *, unset: Sequence[str]
    ) -> dict[str, Json]: ...
    def replay(
        self,
        *sessions: str | Path,
        current: bool,
        rules: bool,
        on_progress: Callable[[int, int], object],
    ) -> Replay: ...
    def fork(
        self, session_id: str, at: int, *, on_event: OnEvent | None, **options: Unpack[ForkOptions]
    ) -> Result: ...
    def delete(
        self,
        session_id: str | None,
        *,
        user_id: str | None,
        older_than: timedelta | None,
        dry_run: bool = False,
    ) -> Erasure: ...


class PendingRequests(Protocol):
    def list(self, **filters: Unpack[PendingFilters]) -> Page[records.Pending]: ...
    def approve(
        self,
        id: str,
        *,
        arguments: Mapping[str, Json] | None = None,
        revision: int | None = None,
        reason: str = "",
        on_event: OnEvent | None,
    ) -> Result: ...
    def deny(self, id: str, *, reason: str = "", on_event: OnEvent | None) -> Result: ...
    def retry(self, id: str, *, reason: str = "", on_event: OnEvent | None) -> Result: ...
    def resolve(
        self, id: str, *, reason: str = "", on_event: OnEvent | None, **outcome: Unpack[Outcome]
    ) -> Result: ...


class Agent(Protocol):
    @property
    def name(self) -> str: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *error: object) -> None: ...
    def stop(self) -> None: ...
    def stream(
        self, text: str, **options: Unpack[MessageOptions]
    ) -> Generator[Event | str, None, None]: ...
    def ask(
        self, text: str, *, on_event: OnEvent | None, **options: Unpack[MessageOptions]
    ) -> Result: ...
    def transfer_to(
        self, agent: str, text: str, *, on_event: OnEvent | None, **options: Unpack[MessageOptions]
    ) -> Result: ...


class Agents(Protocol):
    def list(self) -> Sequence[AgentRow]: ...
    def status(self, name: str) -> AgentRow: ...
    def history(self, name: str) -> Sequence[VersionRow]: ...
    def export(self, name: str, format: Literal["yaml", "json", "mermaid"]) -> str: ...
    def start(self, name: str) -> AgentRow: ...
    def stop(self, name: str) -> AgentRow: ...
    def get(self, name: str) -> Agent: ...


class Audit(Protocol):
    def log(self, **filters: Unpack[AuditFilters]) -> Page[records.AuditRow]: ...
    def checkpoint(self) -> str: ...
    def public_key(self) -> str: ...
    def verify(
        self, file: Path | None, *, checkpoint: Path | None, public_key: str | None
    ) -> Verification: ...


class Tools(Protocol):
    def list(self) -> Sequence[ToolSpec]: ...
    def get(self, name: str) -> ToolSpec: ...


class Backend(Protocol):
    @property
    def sessions(self) -> Sessions: ...
    @property
    def pending(self) -> PendingRequests: ...
    @property
    def agents(self) -> Agents: ...
    @property
    def audit(self) -> Audit: ...
    @property
    def tools(self) -> Tools: ...
    def usage(
        self, by: Sequence[UsageGroup], **filters: Unpack[UsageFilters]
    ) -> Sequence[records.UsageTotal]: ...
