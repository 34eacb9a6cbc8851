"""Ending a stream with a tombstone, in the commit that destroys its key and its name."""

from contextlib import suppress
from datetime import datetime

from legate.domain.errors import IntegrityError
from legate.store.log import Log
from legate.store.recorder import ENDLESS, Append, Conflict, StreamRef
from legate.store.rows import GENESIS, Header, Row, tombstone
from legate.store.stream import now

_LAST_SEQ = (
    "SELECT CAST(coalesce(max(originator_version), 0) AS BIGINT) FROM stored_events "
    f"WHERE originator_id = ? AND originator_version BETWEEN 1 AND {ENDLESS}"
)


async def erase_stream(
    log: Log, name: StreamRef, actor_id: str, idle_since: datetime | None = None
) -> bool:
    """Erase a stream, unless it was active after `idle_since`. Returns whether it did.

    No event is decrypted, so that a damaged stream can be erased too.
    """
    while stored := log.recorder.last_row(name.stream_id):
        try:
            last = Row.split(stored)
            time = Header.unpack(last.header).time
        except IntegrityError:  # It has no hash to link to, so the tombstone follows zeros.
            ((seq,),) = log.recorder.query(_LAST_SEQ, name.stream_id)
            last, time = Row(name.stream_id, seq, stored.topic, b"", GENESIS, b""), 0
        if last.is_tombstone or (idle_since and time >= idle_since.timestamp() * 1e6):
            break
        with suppress(Conflict):
            ending = tombstone(name.kind, last, now(), actor_id)
            await log.writer.append(Append([ending], sync=True, forget=[name.stream_id]))
            return True
    return False
