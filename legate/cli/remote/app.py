"""The `Backend` of `--server`: the parts of `Legate` that commands use, over HTTP."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from legate.application.arguments import read_public_key
from legate.application.settings import load_settings
from legate.cli.backend import AuditFilters, UsageFilters, UsageGroup
from legate.cli.remote.agents import RemoteAgents
from legate.cli.remote.connection import Connection, given, route
from legate.cli.remote.sessions import RemotePending, RemoteSessions
from legate.domain.messages import ToolSpec
from legate.domain.verification import Verification
from legate.projections.records import AuditRow, Page, UsageTotal


class RemoteApp:
    def __init__(self, url: str, token: str | None) -> None:
        self._server = server = Connection(url, token or load_settings().api_token)
        self.sessions = RemoteSessions(server)
        self.pending = RemotePending(server)
        self.agents = RemoteAgents(server)
        self.audit = _Audit(server)
        self.tools = _Tools(server)

    def close(self) -> None:
        self._server.close()

    def usage(self, by: Sequence[UsageGroup], **filters: Unpack[UsageFilters]) -> Page[UsageTotal]:
        return self._server.listing(UsageTotal, "/usage", by=list(by), **filters)


class _Audit:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def log(self, **filters: Unpack[AuditFilters]) -> Page[AuditRow]:
        return self._server.page(AuditRow, "/audit", **filters)

    def verify(
        self, file: Path | None, checkpoint: Path | None, public_key: str | None
    ) -> Verification:
        if not (document := file or checkpoint):
            return self._server.post(Verification, "/audit/verify")
        return self._server.send(
            Verification,
            "POST",
            route("audit", "verify", "export" if file else "checkpoint"),
            content=document.read_bytes(),
            params=given({"public_key": read_public_key(public_key)}),
        )

    def checkpoint(self) -> str:
        return self._server.text("POST", "/audit/checkpoint")

    def public_key(self) -> str:
        return self._server.get(dict[str, str], "/audit/public-key")["public_key"]


class _Tools:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def list(self) -> Page[ToolSpec]:
        return self._server.page(ToolSpec, "/tools")

    def get(self, name: str) -> ToolSpec:
        return self._server.get(ToolSpec, route("tools", name))
