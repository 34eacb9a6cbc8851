"""Commands and queries on subscriptions: which events are posted where."""

import builtins
import os
from collections.abc import Sequence
from typing import NamedTuple

from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.webhook_secrets import check_secret
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.names import check_name, unknown
from legate.domain.subscriptions import (
    Outbox,
    Progress,
    Subscription,
    SubscriptionAdded,
    SubscriptionRemoved,
    event_types,
)
from legate.domain.values import Frozen, canonical
from legate.store.log import Log
from legate.store.stream import Stream

_MAX_URL_CHARS = 2048


class SubscriptionRow(Frozen):
    """`url` is without its query. `error` says why the next delivery fails, while it does."""

    name: str
    url: str
    events: list[str]
    agent: str | None
    secret: str
    delivered: int
    error: str | None


class Active(NamedTuple):
    """A subscription, and the `start` of its outbox: the event that added it."""

    added: SubscriptionAdded
    start: Progress

    def outbox(self, log: Log) -> Stream[Outbox]:
        return Stream(log, "outbox", self.added.id, Outbox(self.start), whole=False)


@type_checked
class Subscriptions:
    """A server makes the deliveries. While none runs, they wait in the log."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def add(
        self, name: str, url: str, events: Sequence[str], secret: str, *, agent: str | None = None
    ) -> SubscriptionRow:
        """Post the events of these types from now on, of all sessions or of an agent's.

        `secret` is `ENV:NAME` or a credential's name.
        """
        check_name("subscription", name)
        if not (types := tuple(dict.fromkeys([events] if isinstance(events, str) else events))):
            raise ConfigurationError("give at least one event type, such as run.finished")
        for each in (each for each in types if each not in event_types()):
            raise ConfigurationError(unknown("event type", each, event_types()))
        if agent == "":
            raise ConfigurationError("a subscription's agent cannot be empty; leave it out for all")
        check_secret(self._core, secret, "the secret")
        added = SubscriptionAdded(
            name=name,
            id=os.urandom(16).hex(),
            url=_checked_url(url),
            events=types,
            secret=secret,
            agent=canonical(agent),
        )
        check_mapped(self._core, added)
        stream = Stream(self._core.log, "subscription", name, Subscription())
        if stream.aggregate.active:
            raise ConflictError(f"there is already a subscription {name!r}")
        self._commit(stream, added)
        return self._row(_active(stream, added))

    def list(self) -> builtins.list[SubscriptionRow]:
        return [self._row(each) for each in active_subscriptions(self._core.log)]

    def remove(self, name: str) -> None:
        """What has not been delivered to it never will be."""
        known = [each.added.name for each in active_subscriptions(self._core.log)]
        if name not in known:
            raise NotFoundError(unknown("subscription", name, known))
        stream = Stream(self._core.log, "subscription", name, Subscription())
        self._commit(stream, SubscriptionRemoved())

    def _commit(self, stream: Stream[Subscription], event: DomainEvent) -> None:
        stream.stage([event], run_blocking(self._core.actor_id()))
        run_blocking(stream.commit(sync=True))

    def _row(self, active: Active) -> SubscriptionRow:
        progress = active.outbox(self._core.log).aggregate.progress
        return SubscriptionRow(
            **active.added.model_dump(exclude={"id", "url"}),
            url=active.added.url.partition("?")[0],
            delivered=progress.delivered,
            error=progress.error,
        )


def active_subscriptions(log: Log) -> list[Active]:
    names = log.names("subscription")
    streams = (Stream(log, "subscription", each.name, Subscription(), False) for each in names)
    return [_active(each, added) for each in streams if (added := each.aggregate.active)]


def check_mapped(core: Core, added: SubscriptionAdded) -> None:
    """As for tools: a credential that is mapped to any URL signs for those alone."""
    import httpx

    from legate.auth.mappings import first_match

    own = [each for each in core.keyring.registry().mappings if each.credential == added.secret]
    if own and not first_match(own, httpx.URL(added.url)):
        raise ConfigurationError(f"credential {added.secret!r} is mapped to other URLs only")


def _active(stream: Stream[Subscription], added: SubscriptionAdded) -> Active:
    return Active(added, Progress(name=added.id, stream=stream.id, seq=stream.version))


def _checked_url(text: str) -> str:
    import httpx

    try:
        url = httpx.URL(text.strip())
        whole = url.scheme in ("http", "https") and url.host
        port = 80 if url.port is None else url.port
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ConfigurationError(f"the URL is not valid: {error}") from None
    if not (whole and 0 < port < 65536 and len(text) <= _MAX_URL_CHARS):
        raise ConfigurationError(
            f"give a full http:// or https:// URL of at most {_MAX_URL_CHARS:,} characters"
        )
    if url.userinfo:
        raise ConfigurationError("the URL cannot hold a user or password; deliveries are signed")
    return str(url.copy_with(fragment=None))
