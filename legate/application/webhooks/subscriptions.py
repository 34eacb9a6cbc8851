"""Commands and queries on subscriptions: which events are posted where."""

import builtins
import os
from collections.abc import Sequence
from typing import NamedTuple

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.credentials.webhook_secrets import check_secret
from legate.application.sync import blocking, threaded
from legate.domain.errors import ConfigurationError
from legate.domain.subscriptions import (
    Outbox,
    Progress,
    Subscription,
    SubscriptionAdded,
)
from legate.domain.values import Frozen, canonical
from legate.store.log import Log
from legate.store.stream import Stream

_MAX_URL_CHARS = 2048


class SubscriptionRow(Frozen):
    """A subscription. `url` lacks its query, and `error` says why deliveries fail, if they do."""

    name: str
    url: str
    events: list[str]
    agent: str | None
    secret: str
    delivered: int
    error: str | None


class ActiveSubscription(NamedTuple):
    """A subscription, and the `start` of its outbox: the event that added it."""

    added: SubscriptionAdded
    start: Progress

    def outbox(self, log: Log) -> Stream[Outbox]:
        return Stream(log, "outbox", self.added.id, Outbox(self.start), whole=False)


@type_checked
class Subscriptions:
    """Outbound webhooks. A server makes the deliveries; while none runs, they wait in the log."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    async def add_async(
        self, name: str, url: str, events: Sequence[str], secret: str, *, agent: str | None = None
    ) -> SubscriptionRow:
        """Post the events of these types from now on, of all sessions or of an agent's.

        `secret` is `ENV:NAME` or a credential's name.
        """
        check_secret(self._ctx, secret, "the secret")
        stream, id, url = self._open(name), os.urandom(16).hex(), _checked_url(url)
        check_mapped(self._ctx, secret, url)
        (added,) = await self._ctx.execute(
            stream, lambda known: known.add(name, id, url, events, secret, canonical(agent))
        )
        assert isinstance(added, SubscriptionAdded)
        return self._row(_active(stream, added))

    async def remove_async(self, name: str) -> None:
        """End a subscription. What has not been delivered to it never will be."""
        active = [each.added.name for each in active_subscriptions(self._ctx.log)]
        await self._ctx.execute(self._open(name), lambda known: known.remove(name, active))

    def list(self) -> builtins.list[SubscriptionRow]:
        """Return the subscriptions in order of name, with how their deliveries stand."""
        return [self._row(each) for each in active_subscriptions(self._ctx.log)]

    add = blocking(add_async)
    remove = blocking(remove_async)
    list_async = threaded(list)

    def _open(self, name: str) -> Stream[Subscription]:
        return Stream(self._ctx.log, "subscription", canonical(name), Subscription())

    def _row(self, active: ActiveSubscription) -> SubscriptionRow:
        progress = active.outbox(self._ctx.log).aggregate.progress
        return SubscriptionRow(
            **active.added.model_dump(exclude={"id", "url"}),
            url=active.added.url.partition("?")[0],
            delivered=progress.delivered,
            error=progress.error,
        )


def active_subscriptions(log: Log) -> list[ActiveSubscription]:
    names = log.names("subscription")
    streams = (Stream(log, "subscription", each.name, Subscription(), False) for each in names)
    return [_active(each, added) for each in streams if (added := each.aggregate.active)]


def check_mapped(ctx: AppContext, secret: str, url: str) -> None:
    """Raise if the credential `secret` has mappings, and none of them matches the URL."""
    import httpx

    from legate.auth.mappings import first_match

    own = [each for each in ctx.keyring.registry().mappings if each.credential == secret]
    if own and not first_match(own, httpx.URL(url)):
        raise ConfigurationError(f"credential {secret!r} is mapped to other URLs only")


def _active(stream: Stream[Subscription], added: SubscriptionAdded) -> ActiveSubscription:
    return ActiveSubscription(added, Progress(name=added.id, stream=stream.id, seq=stream.version))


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
