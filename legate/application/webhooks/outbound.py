"""Posting subscribed events from the log: to each receiver in order, and at least once."""

import asyncio
import logging
from collections.abc import Sequence

import httpx
from eventsourcing.persistence import Notification

from legate.application.actors import acting_as
from legate.application.context import AppContext
from legate.application.credentials.webhook_secrets import read_secret
from legate.application.repositories.sessions import user_of
from legate.application.webhooks.subscriptions import (
    ActiveSubscription,
    active_subscriptions,
    check_mapped,
)
from legate.auth.guard import GuardedTransport
from legate.domain.agent.webhook import SIGNATURE_HEADER, signature
from legate.domain.errors import ConfigurationError, IntegrityError, LegateError, ToolError
from legate.domain.events import DomainEvent
from legate.domain.session.events import SessionStarted
from legate.domain.subscriptions import Outbox, SubscriptionAdded
from legate.domain.values import Json, digest, to_json
from legate.store.locks import Busy
from legate.store.stream import Stream

_FIRST_WAIT_S = 1.0
_LONGEST_WAIT_S = 300.0
_STORE_WAIT_S = 5
_PAGE = 100

_logger = logging.getLogger("legate")


class Publisher:
    """Delivers each subscription's events in a task, under a lock so that one server sends."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._head = 0
        self._active: dict[str, ActiveSubscription] = {}
        self._scanned: dict[str, int] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def poll(self) -> None:
        """Start the subscriptions that are behind, and stop those that have been removed."""
        await asyncio.to_thread(self._refresh)
        for id, task in list(self._tasks.items()):
            if task.done() or id not in self._active:
                self._tasks.pop(id).cancel()
        for id, active in self._active.items():
            if id not in self._tasks and self._scanned.get(id, 0) < self._head:
                self._tasks[id] = asyncio.create_task(self._send_up_to(self._head, active))

    def stop(self) -> None:
        """Cancel the deliveries. One that is cut short is made again at the next start."""
        for task in self._tasks.values():
            task.cancel()

    def _refresh(self) -> None:
        if (head := self._ctx.log.position()) != self._head:
            self._active = {each.added.id: each for each in active_subscriptions(self._ctx.log)}
            self._head = head

    async def _send_up_to(self, head: int, active: ActiveSubscription) -> None:
        log, added = self._ctx.log, active.added
        try:
            async with log.locks.hold(("outbox", added.id), wait=False):
                outbox = await asyncio.to_thread(active.outbox, log)
                while page := await asyncio.to_thread(self._next, added, outbox.aggregate, head):
                    for stored in page:
                        await self._deliver(added, outbox, stored)
                        self._scanned[added.id] = stored.id
                self._scanned[added.id] = head
        except Busy:
            pass
        except Exception as error:
            is_bug = not isinstance(error, LegateError)
            _logger.error("subscription %s cannot go on: %s", added.name, error, exc_info=is_bug)
            await asyncio.sleep(_STORE_WAIT_S)

    def _next(self, added: SubscriptionAdded, outbox: Outbox, head: int) -> Sequence[Notification]:
        recorder = self._ctx.log.recorder
        delivered = recorder.position_of(outbox.progress.stream, outbox.progress.seq)
        after = max(delivered, self._scanned.get(added.id, 0))
        if page := recorder.notifications(after, _PAGE, head, added.events):
            recorder.sync()  # A power cut must not take back an event that a receiver has.
        return page

    async def _deliver(
        self, added: SubscriptionAdded, outbox: Stream[Outbox], stored: Notification
    ) -> None:
        """Post an event until it is taken. Each attempt reads it anew, in case it was erased."""
        place, wait = (str(stored.originator_id), stored.originator_version), _FIRST_WAIT_S
        while payload := await asyncio.to_thread(self._payload, added, *place):
            if not (error := await self._post(added, payload)):
                await self._record(outbox, [outbox.aggregate.advance(*place)])
                return
            _logger.warning("subscription %s: %s; trying again in %g s", added.name, error, wait)
            await self._record(outbox, outbox.aggregate.stall(error))
            await asyncio.sleep(wait)
            wait = min(2 * wait, _LONGEST_WAIT_S)
        if outbox.aggregate.progress.error:
            await self._record(outbox, [outbox.aggregate.advance(*place, delivered=False)])

    def _payload(self, added: SubscriptionAdded, stream: str, seq: int) -> dict[str, Json] | None:
        """Return an event's payload, or None if it is not to be delivered."""
        log = self._ctx.log
        if not (name := log.recorder.name_of(stream)):
            return None
        try:
            started = next(log.read(name, page=1)).event
            recorded = next(log.read(name, seq - 1, page=1))
        except IntegrityError as error:  # It must not hold up every later event.
            _logger.error("subscription %s passes over an event: %s", added.name, error)
            return None
        assert isinstance(started, SessionStarted)
        if recorded.inherited or added.agent not in (None, started.agent):
            return None
        return {
            "id": digest([added.id, stream, seq]),
            "subscription": added.name,
            **started.model_dump(include={"app_name", "agent"}),
            "user_id": started.user_id or user_of(log, name.name),
            **self._ctx.event(name.name, recorded).model_dump(mode="json", exclude={"inherited"}),
        }

    async def _post(self, added: SubscriptionAdded, payload: dict[str, Json]) -> str | None:
        """Post once, and return why it failed, if it did. No redirect is followed."""
        allowed = self._ctx.settings.allow_private_tool_urls
        transport = GuardedTransport(allowed, "LEGATE_ALLOW_PRIVATE_TOOL_URLS")
        try:
            request = await asyncio.to_thread(self._request, added, payload)
            response = await transport.handle_async_request(request)
            await response.aclose()
        except (ToolError, ConfigurationError) as error:
            return self._ctx.masker()(str(error))
        return None if response.is_success else f"the receiver answered {response.status_code}"

    def _request(self, added: SubscriptionAdded, payload: dict[str, Json]) -> httpx.Request:
        check_mapped(self._ctx, added.secret, added.url)
        body = to_json(payload).encode()
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "legate",
            "webhook-id": payload["id"],
            SIGNATURE_HEADER: signature(read_secret(self._ctx, added.secret, "the secret"), body),
        }
        return httpx.Request("POST", added.url, headers=headers, content=body)

    async def _record(self, outbox: Stream[Outbox], events: Sequence[DomainEvent]) -> None:
        with acting_as("server"):
            outbox.stage(events, await self._ctx.actor_id())
        await outbox.commit()
