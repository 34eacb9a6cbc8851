"""A session as one file that is both readable and provable. It holds salts, and never a key."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from legate.domain.attachments import Attachment, attachments_in, read_from
from legate.domain.errors import IntegrityError
from legate.domain.session.events import SessionStarted
from legate.domain.values import Frozen
from legate.domain.verification import Problem, Verification
from legate.store.attachments import cited, may_cite, prove
from legate.store.log import Log
from legate.store.recorder import StreamRef
from legate.store.rows import FORMAT, GENESIS, Header, Recorded, Row, commit, decode
from legate.store.signing import Signed

_Id = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
_Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class ExportedEvent(Frozen):
    """One event of an export. `payload` is JSON as text, as the hash covers its exact bytes."""

    seq: Annotated[int, Field(ge=1, lt=2**63)]
    type: Annotated[str, Field(pattern=r"^[a-z_.]{1,64}$")]
    time: Annotated[int, Field(ge=0, lt=2**57)]
    actor: _Id
    inherited: bool
    codec: Annotated[int, Field(ge=0, lt=2**8)]
    schema_version: Annotated[int, Field(ge=1, lt=2**16)]
    payload: str
    salt: _Hash
    hash: _Hash


class Export(Signed):
    kind = "legate-session"

    session_id: str
    stream_id: _Id
    exported_at: str
    actors: dict[_Id, str]
    events: Annotated[list[ExportedEvent], Field(min_length=1)]
    # Left out when empty, as the signature of an export without any does not cover it.
    attachments: dict[_Hash, str] = Field({}, exclude_if=lambda files: not files)
    """The bytes of its events' attachments in base64, by digest."""

    @classmethod
    def of(cls, log: Log, name: StreamRef, key: Ed25519PrivateKey) -> "Export":
        stream_key, events, files = log.key(name), [], dict[str, Attachment]()
        for recorded, row, plaintext in log.open(name):
            header = Header.unpack(row.header)
            files |= {each.digest: each for each in cited(recorded.event, plaintext)}
            events.append(
                ExportedEvent(
                    seq=row.seq,
                    type=row.topic,
                    time=header.time,
                    actor=recorded.actor_id,
                    inherited=header.inherited,
                    codec=header.codec,
                    schema_version=header.schema_version,
                    payload=plaintext.decode(),
                    salt=stream_key.salt(row.nonce).hex(),
                    hash=row.hash.hex(),
                )
            )
        log.recorder.sync()
        made = cls.sign(
            key,
            session_id=name.name,
            stream_id=name.stream_id,
            exported_at=datetime.now(UTC).isoformat(timespec="seconds"),
            actors={event.actor: log.actor_name(event.actor) for event in events},
            events=events,
            attachments={key: base64.b64encode(each.data).decode() for key, each in files.items()},
        )
        made.check(f"session {name.name!r}")  # A signature must not vouch for a broken chain.
        return made

    def verify(self, public_key: str | None = None) -> Verification:
        faults = list(self._chain_faults()) or list(self._attachment_faults())
        if not faults and (fault := self.signature_fault(public_key)):
            faults.append((0, fault))
        problems = [
            Problem(
                kind="export", name=self.session_id, stream_id=self.stream_id, seq=n, reason=why
            )
            for n, why in faults
        ]
        return Verification(
            ok=not problems,
            streams=1,
            events=len(self.events),
            problems=problems,
            signer=self.public_key,
        )

    def check(self, where: str, public_key: str | None = None) -> None:
        if problems := self.verify(public_key).problems:
            problem = problems[0]
            place = f" at event {problem.seq}" if problem.seq else ""
            raise IntegrityError(f"{where} fails verification{place}: {problem.reason}")

    def recorded(self) -> list[Recorded]:
        events = [decode(*self._row(event)) for event in self.events]
        first = events[0].event
        if not (isinstance(first, SessionStarted) and first.name == self.session_id):
            raise IntegrityError(f"the export does not start the session {self.session_id!r}")
        for each in attachments_in(tuple(recorded.event for recorded in events)):
            read_from(each, self._bytes_of)
        return events

    def _bytes_of(self, digest: str) -> bytes:
        try:
            return base64.b64decode(self.attachments[digest], validate=True)
        except (KeyError, ValueError):
            fault = "were changed" if digest in self.attachments else "are missing"
            raise IntegrityError(f"the bytes of the attachment {digest[:16]} {fault}") from None

    def _attachment_faults(self) -> Iterator[tuple[int, str]]:
        first_cited: dict[Attachment, int] = {}
        for row, plaintext in map(self._row, self.events):
            for each in attachments_in(decode(row, plaintext).event if may_cite(plaintext) else ()):
                first_cited.setdefault(each, row.seq)
        for each, seq in first_cited.items():
            try:
                prove(each, self._bytes_of)
            except IntegrityError as error:
                yield seq, str(error)

    def _chain_faults(self) -> Iterator[tuple[int, str]]:
        previous = GENESIS
        for seq, event in enumerate(self.events, 1):
            row, _ = self._row(event)
            if event.seq != seq:
                yield seq, f"it is missing: event {event.seq} is next"
                return
            if not row.follows(previous):
                yield seq, "its hash does not follow from its content and the event before"
            previous = row.hash

    def _row(self, event: ExportedEvent) -> tuple[Row, bytes]:
        actor = bytes.fromhex(event.actor)
        header = Header(
            FORMAT, event.codec, event.inherited, event.schema_version, event.time, actor
        )
        plaintext = event.payload.encode(errors="surrogatepass")
        commitment = commit(bytes.fromhex(event.salt), plaintext)
        link = bytes.fromhex(event.hash)
        return Row(
            self.stream_id, event.seq, event.type, header.pack(), link, commitment
        ), plaintext
