"""Who did what, and whether the record is as it was written."""

from contextlib import suppress

from legate.application.core import Core
from legate.domain.errors import StoreError
from legate.domain.values import canonical
from legate.projections.records import AuditRow, Page
from legate.store.verify import Verification, verify


class Audit:
    def __init__(self, core: Core) -> None:
        self._core = core

    def log(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        name: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[AuditRow]:
        """Newest first. `name` is a session's id or an agent's name."""
        equal = canonical({"actor": actor, "action": action, "name": name})
        return self._core.queries.audit(equal, limit, cursor)

    def verify(self) -> Verification:
        """Check every event's hash and seal, and that none the read models saw has gone."""
        log, seen = self._core.log, {}
        with suppress(StoreError):  # The log is judged even if the read models are broken.
            seen = self._core.queries.heads()
        return verify(log, seen)
