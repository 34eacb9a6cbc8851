"""Who did what, and whether the record is as it was written."""

import os
import re
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.finding import ExactId, find_session
from legate.application.replaying import Exported, parse_export
from legate.domain.errors import ConfigurationError, IntegrityError, StoreError
from legate.domain.values import canonical
from legate.projections.records import AuditRow, Page, SessionRow
from legate.store.opening import recorder_at, require_store
from legate.store.signing import public_key_of, signing_key
from legate.store.verify import Checker, Checkpoint, Problem, Verification

_KEY = re.compile(r"[0-9a-f]{64}")


@type_checked
class Audit:
    """A `public_key` is 64 hex digits, or the path of a file that holds them."""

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
            require_store(self._core.settings.database)
            return self._verify_store(None)
        if isinstance(checkpoint, bytes):
            signed = Checkpoint.parse(checkpoint, "the checkpoint")
        else:
            signed = Checkpoint.read(Path(checkpoint))
        require_store(self._core.settings.database)
        try:
            self._core.log  # noqa: B018  Opening it is what needs the master key.
        except ConfigurationError:
            if not signer:
                raise
            with closing(recorder_at(self._core.settings.database)) as recorder:
                found = Checker(recorder, None, signed).run({})
        else:
            found = self._verify_store(signed)
            if not signer and found.ok:  # The log is intact, so it holds the key that signed.
                signer = self.public_key()
        fault = signed.signature_fault(signer)
        problems = [Problem(kind="checkpoint", name=signed.made_at, reason=fault)] if fault else []
        return _with(found, problems)

    def checkpoint(self) -> str:
        """A signed statement of the whole log as it is now, as JSON. Keep it somewhere else."""
        require_store(self._core.settings.database)
        key, log = store_key(self._core), self._core.log
        checker = Checker(log.recorder, log.key)
        found = checker.run(self._seen())
        if not found.ok:
            raise IntegrityError(
                "the log does not verify, so it is not signed; see `legate audit verify`"
            )
        log.recorder.sync()
        made_at = datetime.now(UTC).isoformat(timespec="seconds")
        fields = {"made_at": made_at, "events": found.events, "streams": checker.heads()}
        return Checkpoint.sign(key, **fields).to_text()

    def public_key(self) -> str:
        """The key that checks this store's checkpoints and exports."""
        return public_key_of(store_key(self._core))

    def _verify_store(self, checkpoint: Checkpoint | None) -> Verification:
        log = self._core.log
        found = Checker(log.recorder, log.key, checkpoint).run(self._seen())
        if not found.ok:
            return found
        try:
            return _with(found, self._core.projector.disagreements())
        except StoreError as error:
            return _with(found, [Problem(kind="read model", name="all", reason=str(error))])

    def _seen(self) -> dict[str, int]:
        self._core.log  # noqa: B018  A store that does not open is no fault of the read models.
        with suppress(StoreError):
            return self._core.queries.heads()
        return {}


def verify_session(core: Core, session: SessionRow) -> Verification:
    """Check one session's seals and chain, and that it has the events that the read models saw."""
    stream_id = find_session(core.log, ExactId(session.id)).stream_id
    return Checker(core.log.recorder, core.log.key).run_on(stream_id, session.events)


def store_key(core: Core) -> Ed25519PrivateKey:
    async def load() -> Ed25519PrivateKey:
        return await signing_key(core.log, await core.actor_id())

    return run_blocking(load())


def _with(found: Verification, more: list[Problem]) -> Verification:
    problems = more + found.problems
    return found.model_copy(update={"ok": not problems, "problems": problems})


def read_public_key(given: str | os.PathLike[str] | None) -> str | None:
    if given is None:
        return None
    text, fault = str(given), "holds no key"
    if not _KEY.fullmatch(text.strip().lower()):
        try:
            with Path(text).open(encoding="utf-8-sig") as file:
                text = file.read(1000)
        except UnicodeDecodeError:
            fault = "is not UTF-8 text"
        except (OSError, ValueError) as error:
            fault = f"cannot be read: {getattr(error, 'strerror', error)}"
    if not _KEY.fullmatch(key := text.strip().lower()):
        raise ConfigurationError(
            "a public key is the 64 hex digits that `legate audit public-key` prints, or a file "
            f"that holds them; the file {str(given)!r} {fault}"
        )
    return key
