"""What blocking commands share: locks, appends, and definitions that are kept by name."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.names import check_name, unknown
from legate.domain.resources import Registered
from legate.domain.values import canonical, explain
from legate.store.log import Log
from legate.store.recorder import Kind
from legate.store.stream import Stream

E = TypeVar("E", bound=DomainEvent)
M = TypeVar("M", bound=BaseModel)

_MAX_TEXT_CHARS = 100_000


@contextmanager
def holding(log: Log, names: Iterable[object], wait: bool = True) -> Iterator[None]:
    held = AsyncExitStack()
    try:
        for name in names:
            run_blocking(held.enter_async_context(log.locks.hold(name, wait)))
        yield
    finally:
        run_blocking(held.aclose())


def append(core: Core, *changes: tuple[Stream[Any], Sequence[DomainEvent]]) -> None:
    """Masked, and in one commit."""
    actor_id, mask = run_blocking(core.actor_id()), core.masker()
    for stream, events in changes:
        stream.stage([type(e).model_validate(canonical(e, mask=mask)) for e in events], actor_id)
    first, *others = (stream for stream, events in changes if events)
    run_blocking(first.commit(sync=True, along=others))


def registered(log: Log, kind: Kind, event: type[E]) -> dict[str, E]:
    """By name, the definitions that have not been removed."""
    streams = (Stream(log, kind, each.name, Registered(event), False) for each in log.names(kind))
    return {each.name.name: each.aggregate.current for each in streams if each.aggregate.current}


def find(log: Log, kind: Kind, event: type[E], name: str) -> E:
    if name not in (known := registered(log, kind, event)):
        raise NotFoundError(unknown(kind.replace("_", " "), name, known))
    return known[name]


def define(core: Core, kind: Kind, name: str, event: DomainEvent) -> None:
    check_name(kind.replace("_", " "), name)
    append(core, (Stream(core.log, kind, name, Registered(DomainEvent), False), [event]))


def parsed(kind: type[M], given: object, what: str) -> M:
    try:
        return kind.model_validate(canonical(given, what))
    except ValidationError as error:
        raise ConfigurationError(f"{what}: {explain(error)}") from None


def text_of(given: str, what: str) -> str:
    if not 0 < len(given.strip()) <= _MAX_TEXT_CHARS or "\0" in given:
        raise ConfigurationError(f"{what} is text of 1 to {_MAX_TEXT_CHARS:,} characters")
    return str(canonical(given.strip()))


def listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) else list(given)
