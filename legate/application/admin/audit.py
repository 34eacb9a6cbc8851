"""Who did what, and whether the record is as it was written."""

import os
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from legate.application.arguments import read_public_key, type_checked
from legate.application.context import AppContext
from legate.application.repositories.sessions import find_session
from legate.application.repositories.signing_key import store_key
from legate.application.results import ExactId
from legate.application.rewinds import accept_losses, loss_problems
from legate.application.sessions.replay import Exported, parse_export
from legate.application.sync import run_blocking, threaded
from legate.domain.errors import ConfigurationError, ConflictError, IntegrityError, StoreError
from legate.domain.values import canonical
from legate.domain.verification import Problem, Verification
from legate.projections.records import AuditRow, Page, SessionRow
from legate.store.bootstrap import recorder_at, require_store
from legate.store.signing import public_key_of
from legate.store.verify import Checker
from legate.store.verify import Checkpoint as Checkpoint


@type_checked
class Audit:
    """The audit log and verification. A `public_key` is 64 hex digits, or a file that has them."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def log(
        self,
        *,
        actor: str | None = None,
        action: str | None = None,
        name: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[AuditRow]:
        """Return who did what, newest first. `name` is a session's id or an agent's name."""
        equal = canonical({"actor": actor, "action": action, "name": name})
        return self._ctx.queries.audit(equal, limit, cursor)

    def verify(
        self,
        file: str | Exported | None = None,
        *,
        checkpoint: str | Exported | None = None,
        public_key: str | os.PathLike[str] | None = None,
    ) -> Verification:
        """Check an exported file, which needs no store, or else the store and its read models."""
        signer = read_public_key(public_key)
        if file is not None:
            if checkpoint is not None:
                raise ConfigurationError("a checkpoint is checked against a store, not a file")
            return parse_export(Path(file) if isinstance(file, str) else file)[0].verify(signer)
        if checkpoint is None:
            if signer:
                raise ConfigurationError("a public key needs an exported file or a checkpoint")
            require_store(self._ctx.settings.database)
            return self._verify_store(None)
        if isinstance(checkpoint, bytes):
            signed = Checkpoint.parse(checkpoint, "the checkpoint")
        else:
            signed = Checkpoint.read(Path(checkpoint))
        require_store(self._ctx.settings.database)
        try:
            self._ctx.log  # noqa: B018  Opening it is what needs the master key.
        except ConfigurationError:
            if not signer:
                raise
            with closing(recorder_at(self._ctx.settings.database)) as recorder:
                found = Checker(recorder, None, signed).run({})
        else:
            found = self._verify_store(signed)
            if not signer and found.ok:  # The log is intact, so it holds the key that signed.
                signer = self.public_key()
        fault = signed.signature_fault(signer)
        problems = [Problem(kind="checkpoint", name=signed.made_at, reason=fault)] if fault else []
        return _with(found, problems)

    def verify_session(self, session: SessionRow) -> Verification:
        """Check one session's seals and chain, and that it has the events that its row counts."""
        log = self._ctx.log
        stream_id = find_session(log, ExactId(session.id)).stream_id
        return Checker(log.recorder, log.key).run_on(stream_id, session.events)

    def accept_loss(self, *, reason: str = "") -> list[str]:
        """Accept the loss of events that the store no longer has, and return what was lost."""
        require_store(self._ctx.settings.database)
        log, given = self._ctx.log, canonical(reason, "the reason", self._ctx.masker())
        if not (losses := run_blocking(accept_losses(log, given))):
            raise ConflictError("the store has lost nothing that has yet to be accepted")
        return [loss.text for loss in losses]

    def checkpoint(self) -> str:
        """Sign a statement of the whole log as it is now, as JSON. Keep it somewhere else."""
        require_store(self._ctx.settings.database)
        key, log = store_key(self._ctx), self._ctx.log
        checker = Checker(log.recorder, log.key)
        found = checker.run(self._seen())
        if not found.ok or loss_problems(log, self._ctx.settings.home):
            raise IntegrityError(
                "the log does not verify, so it is not signed; see `legate audit verify`"
            )
        log.recorder.sync()
        made_at = datetime.now(UTC).isoformat(timespec="seconds")
        fields = {"made_at": made_at, "events": found.events, "streams": checker.heads()}
        return Checkpoint.sign(key, **fields).to_text()

    def public_key(self) -> str:
        """Return the key that checks checkpoints and exports. A store makes it on first use."""
        return public_key_of(store_key(self._ctx))

    log_async = threaded(log)
    verify_async = threaded(verify)
    verify_session_async = threaded(verify_session)
    accept_loss_async = threaded(accept_loss)
    checkpoint_async = threaded(checkpoint)
    public_key_async = threaded(public_key)

    def _verify_store(self, checkpoint: Checkpoint | None) -> Verification:
        log = self._ctx.log
        found = Checker(log.recorder, log.key, checkpoint).run(self._seen())
        with suppress(IntegrityError):  # The checker has named the damage.
            problems = [*found.problems, *loss_problems(log, self._ctx.settings.home)]
            found = found.model_copy(update={"ok": not problems, "problems": problems})
        if not found.ok:
            return found
        try:
            return _with(found, self._ctx.projector.disagreements())
        except StoreError as error:
            return _with(found, [Problem(kind="read model", name="all", reason=str(error))])

    def _seen(self) -> dict[str, int]:
        """Return the last `seq` of each session that the read models saw, if they can be read."""
        self._ctx.log  # noqa: B018  A store that does not open is no fault of the read models.
        with suppress(StoreError):
            return self._ctx.queries.heads()
        return {}


def _with(found: Verification, more: list[Problem]) -> Verification:
    problems = more + found.problems
    return found.model_copy(update={"ok": not problems, "problems": problems})
