"""The store's signing key."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from legate.application.context import AppContext
from legate.application.sync import run_blocking
from legate.store.signing import signing_key
from legate.store.verify import Checkpoint as Checkpoint


def store_key(ctx: AppContext) -> Ed25519PrivateKey:
    """Return the store's signing key. Only making it, on first use, appends to the log."""

    async def load() -> Ed25519PrivateKey:
        exists = ctx.log.find("key", "signing")  # Asking for an actor's id may register the actor.
        return await signing_key(ctx.log, "" if exists else await ctx.actor_id())

    return run_blocking(load())
