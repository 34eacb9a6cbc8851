"""Taking an inbound delivery, from its bytes to a message on disk."""

import asyncio
import threading
from collections.abc import Mapping

from legate.application.actors import acting_as
from legate.application.core import Core
from legate.application.dispatching import Dispatcher
from legate.application.inbox import Key, Ticket, ticket_for
from legate.application.teams import source_named
from legate.application.webhook_log import note_delivery
from legate.application.webhook_steps import Headers, Refused, Steps, WebhookRequest
from legate.domain.errors import (
    AgentNotFoundError,
    ConfigurationError,
    ConflictError,
    LegateError,
    StoreError,
)
from legate.domain.webhooks import Outcome

_ID_HEADERS = ("X-GitHub-Delivery", "webhook-id", "Idempotency-Key")


class Receiver:
    def __init__(self, core: Core, dispatcher: Dispatcher) -> None:
        self._core = core
        self._dispatcher = dispatcher
        self._finding = threading.Lock()  # The first look loads the project's files.

    async def receive(
        self, agent: str, body: bytes, headers: Mapping[str, str], query: Mapping[str, str]
    ) -> Ticket | None:
        """None if the transformer made nothing of it. Whatever the outcome, it is noted."""
        request = WebhookRequest(body, Headers(headers), query)
        try:
            ticket = await self._take(agent, request)
        except StoreError:
            raise
        except LegateError as error:
            await self.note_refusal(agent, headers, getattr(error, "cause", str(error)))
            if isinstance(error, Refused):
                raise Refused(error.status, self._core.masker()(str(error))) from None
            raise
        outcome: Outcome = "repeated" if ticket and ticket.repeated else "accepted"
        noted = agent, _id_in(request.headers), outcome if ticket else "ignored"
        await asyncio.to_thread(note_delivery, self._core, *noted, ticket=ticket)
        return ticket

    async def note_refusal(self, agent: str, headers: Mapping[str, str], reason: str) -> None:
        delivery_id = _id_in(Headers(headers))
        await asyncio.to_thread(note_delivery, self._core, agent, delivery_id, "refused", reason)

    async def _take(self, agent: str, request: WebhookRequest) -> Ticket | None:
        steps = await asyncio.to_thread(self._steps, agent)
        await steps.validate(request)
        delivery_id = _id_in(request.headers)
        key = ("webhook", agent, delivery_id) if delivery_id else None
        if first := await self._first(agent, key):
            return first
        if not (question := await steps.question(request)):
            return None
        try:
            with acting_as(f"webhook:{agent}"):
                return await self._dispatcher.submit(agent, question, key)
        except ConflictError:
            # Its twin came first, and a transformer need not give the same text twice.
            if first := await self._first(agent, key):
                return first
            raise

    async def _first(self, agent: str, key: Key | None) -> Ticket | None:
        return await ticket_for(self._core.log, key, agent, None) if key else None

    def _steps(self, agent: str) -> Steps:
        """The sender is not known yet, so it learns nothing of agents, files or settings."""
        try:
            with self._finding:
                return steps_of(self._core, agent)
        except AgentNotFoundError as error:
            raise Refused(404, "there is no such webhook", str(error)) from None
        except ConfigurationError as error:
            told = "this webhook is not ready; `legate webhook log` has the cause"
            raise Refused(503, told, str(error)) from None


def steps_of(core: Core, agent: str) -> Steps:
    source = source_named(core, agent)
    if not ((webhook := source.definition.webhook) and webhook.enabled):
        raise AgentNotFoundError(f"agent {agent!r} has no webhook, or it is not enabled")
    return Steps(core, source, webhook)


def _id_in(headers: Headers) -> str | None:
    return next(filter(None, map(headers.get, _ID_HEADERS)), None)
