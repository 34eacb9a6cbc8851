"""Receive an inbound delivery, and queue it as a message."""

import asyncio
import hashlib
import threading
from collections.abc import Mapping
from dataclasses import replace

from legate.application.actors import acting_as
from legate.application.binding.team import spec_named
from legate.application.context import AppContext
from legate.application.queue.dispatcher import Dispatcher
from legate.application.queue.messages import Key, ticket_for
from legate.application.queue.resent import may_repeat, note_request
from legate.application.repositories.deliveries import note_delivery
from legate.application.results import Ticket
from legate.application.webhooks.verification import Headers, Refused, WebhookRequest, WebhookSteps
from legate.domain.agent.webhook import Outcome
from legate.domain.errors import (
    AgentNotFoundError,
    ConfigurationError,
    ConflictError,
    LegateError,
    StoreError,
)
from legate.domain.limits import InheritedLimits
from legate.domain.session.requests import RunRequest
from legate.domain.values import digest

_ID_HEADERS = ("X-GitHub-Delivery", "webhook-id", "Idempotency-Key")


class Receiver:
    def __init__(self, ctx: AppContext, dispatcher: Dispatcher) -> None:
        self._ctx = ctx
        self._dispatcher = dispatcher
        self._finding = threading.Lock()  # The first look loads the project's files.

    async def receive(
        self, agent: str, body: bytes, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> Ticket | None:
        """Verify, queue and log a delivery. Returns None if the transformer ignores it."""
        request = WebhookRequest(body, Headers(headers), query)
        try:
            ticket = await self._take(agent, request)
        except StoreError:
            raise
        except LegateError as error:
            await self.note_refusal(agent, headers, getattr(error, "cause", str(error)))
            if isinstance(error, Refused):
                raise Refused(error.status, self._ctx.masker()(str(error))) from None
            raise
        outcome: Outcome = "repeated" if ticket and ticket.repeated else "accepted"
        noted = agent, _id_in(request.headers), outcome if ticket else "ignored"
        await asyncio.to_thread(note_delivery, self._ctx, *noted, ticket=ticket)
        return ticket

    async def note_refusal(self, agent: str, headers: Mapping[str, str], reason: str) -> None:
        delivery_id = _id_in(Headers(headers))
        await asyncio.to_thread(note_delivery, self._ctx, agent, delivery_id, "refused", reason)

    async def _take(self, agent: str, request: WebhookRequest) -> Ticket | None:
        steps = await asyncio.to_thread(self._steps, agent)
        await steps.validate(request)
        delivery_id = _id_in(request.headers)
        key = ("webhook", agent, delivery_id) if delivery_id else None
        if first := await self._earlier_ticket(agent, key):
            return first
        if not (message := await steps.message(request)):
            return None
        try:
            with acting_as(f"webhook:{agent}"):
                return await self._submit(agent, message, key, request.body)
        except ConflictError:
            # A duplicate came first, and a transformer need not give the same text twice.
            if first := await self._earlier_ticket(agent, key):
                return first
            raise

    async def _submit(
        self, agent: str, message: RunRequest, key: Key | None, body: bytes
    ) -> Ticket:
        """Queue a message. With no key, its writes wait if the same body may have led to one."""
        content = digest(["webhook", agent, hashlib.sha256(body).hexdigest()])
        # Of two that come together, the second must see the first.
        async with self._ctx.log.locks.hold(("delivery", content)):
            if not key and await may_repeat(self._ctx.log, [content]):
                message = replace(message, limits=InheritedLimits(is_resent=True))
            ticket = await self._dispatcher.submit(agent, message, key)
            await note_request(self._ctx, content, ticket)
        return ticket

    async def _earlier_ticket(self, agent: str, key: Key | None) -> Ticket | None:
        return await ticket_for(self._ctx.log, key, agent, None) if key else None

    def _steps(self, agent: str) -> WebhookSteps:
        """Find an agent's webhook. Errors reveal nothing, as the sender is not verified yet."""
        try:
            with self._finding:
                return steps_of(self._ctx, agent)
        except AgentNotFoundError as error:
            raise Refused(404, "there is no such webhook", str(error)) from None
        except ConfigurationError as error:
            told = "this webhook is not ready; `legate webhook log` has the cause"
            raise Refused(503, told, str(error)) from None


def steps_of(ctx: AppContext, agent: str) -> WebhookSteps:
    source = spec_named(ctx, agent)
    if not ((webhook := source.definition.webhook) and webhook.enabled):
        raise AgentNotFoundError(f"agent {agent!r} has no webhook, or it is not enabled")
    return WebhookSteps(ctx, source, webhook)


def _id_in(headers: Headers) -> str | None:
    return next(filter(None, map(headers.get, _ID_HEADERS)), None)
