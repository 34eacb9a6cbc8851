"""The actor: who the events of the current command are recorded for."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from legate.domain.values import canonical

_actor: ContextVar[str | None] = ContextVar("legate.actor", default=None)


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Record commands as this actor's, instead of the operating system's user's."""
    token = _actor.set(name)
    try:
        yield
    finally:
        _actor.reset(token)


@cache
def _system_user() -> str:
    try:
        return str(canonical(getpass.getuser()))
    except (KeyError, OSError):  # Containers often run under an id that has no name.
        return f"uid {os.getuid()}"


def on_behalf_of(person: str) -> str:
    """The actor for a person whom the caller names. A token that vouches for them is kept."""
    through = _actor.get()
    return f"{person} via {through}" if through and through != person else person


def actor_name() -> str:
    return _actor.get() or _system_user()
