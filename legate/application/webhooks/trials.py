"""A signed trial delivery, to this process or to a server."""

from collections.abc import Mapping
from urllib.parse import quote

import httpx

from legate.application.context import AppContext
from legate.application.queue.dispatcher import Dispatcher
from legate.application.results import Result, Ticket
from legate.application.runs.runner import Runner
from legate.application.sync import run_blocking
from legate.application.webhooks.inbound import Receiver, steps_of
from legate.application.webhooks.verification import Headers, Refused
from legate.domain.agent.webhook import SIGNATURE_HEADER, signature
from legate.domain.errors import ConfigurationError, ConflictError, LegateError
from legate.domain.values import read_json

_TIMEOUT_S = 60


def _signed(ctx: AppContext, agent: str, body: bytes, headers: Mapping[str, str]) -> Headers:
    """Return a delivery's headers with its signature. Those given override ours."""
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise ConfigurationError(f"the header {name!r} must be printable ASCII")
    is_json = body.lstrip().startswith((b"{", b"["))
    ours = {"Content-Type": "application/json" if is_json else "text/plain; charset=utf-8"}
    if secret := steps_of(ctx, agent).secret:
        ours[SIGNATURE_HEADER] = signature(secret, body)
    return Headers({**ours, **headers})


def deliver_here(
    runner: Runner, agent: str, body: bytes, headers: Mapping[str, str]
) -> Result | None:
    """Receive a delivery as a server would, and wait for its run."""
    signed = _signed(runner.ctx, agent, body, headers)
    dispatcher = Dispatcher(runner, "local")

    async def deliver() -> Result | None:
        try:
            ticket = await Receiver(runner.ctx, dispatcher).receive(agent, body, signed, {})
            if not ticket:
                return None
            if not (result := await dispatcher.result(ticket)):
                raise ConflictError(f"it is accepted, and waits in session {ticket.session_id!r}")
            await dispatcher.drain(runner.ctx.settings.drain_seconds)  # The next may have begun.
            return result
        except Refused as refusal:
            raise LegateError(f"the delivery is refused: {refusal.cause}") from None
        finally:
            await dispatcher.drain(0)

    return run_blocking(deliver())


def deliver_to(
    ctx: AppContext, server: str, agent: str, body: bytes, headers: Mapping[str, str]
) -> Ticket | None:
    """Post a delivery to a server, without waiting for its run."""
    signed = _signed(ctx, agent, body, headers)
    url = server.rstrip("/") + ctx.settings.webhooks.path(quote(agent, safe=""))
    try:
        response = httpx.post(url, content=body, headers=dict(signed), timeout=_TIMEOUT_S)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise ConfigurationError(f"the delivery to {url} failed: {error}") from None
    match response.status_code, read_json(response.text):
        case 202, {"session_id": str(session_id), "run_id": str(run_id)}:
            return Ticket(session_id, run_id)
        case 204, _:
            return None
        case status, {"detail": str(detail)}:
            raise LegateError(f"the delivery is refused with {status}: {detail}")
    raise LegateError(f"{url} answered {response.status_code}, and not as a webhook of Legate's")
