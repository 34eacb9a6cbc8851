"""The names of the streams that note an idempotency key, a conversation or a delivery's body."""

import hmac
import os

from legate.application.actors import actor_name
from legate.domain.system_events import KeyCreated
from legate.store.commands import actor_id, ensure
from legate.store.log import Log

_KEY = "requests"


async def request_name(log: Log, digest: str) -> str:
    """The digest under a sealed key, so that only the master key could confirm a guess."""
    if log.find("request", digest):  # Format 1 used the digest itself.
        return digest
    actor = await actor_id(log, actor_name())
    stream = await ensure(log, "key", _KEY, _new_key, actor)
    (created,) = stream.aggregate
    assert isinstance(created, KeyCreated)
    return hmac.digest(bytes.fromhex(created.private_key), digest.encode(), "sha256").hex()


def _new_key() -> KeyCreated:
    return KeyCreated(name=_KEY, private_key=os.urandom(32).hex())
