"""A signed trial delivery, to this process or to a server."""

from collections.abc import Mapping
from urllib.parse import quote

import httpx

from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.dispatching import Dispatcher
from legate.application.receiving import Receiver, steps_of
from legate.application.results import Result
from legate.application.running import Runner
from legate.application.webhook_steps import Headers, Refused
from legate.domain.errors import ConfigurationError, ConflictError, LegateError
from legate.domain.values import Json, read_json
from legate.domain.webhooks import SIGNATURE_HEADER, signature

_TIMEOUT_S = 60


def signed(core: Core, agent: str, body: bytes, headers: Mapping[str, str]) -> Headers:
    """The headers of a delivery. Those given take the place of ours."""
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise ConfigurationError(f"the header {name!r} must be printable ASCII")
    is_json = body.lstrip().startswith((b"{", b"["))
    ours = {"Content-Type": "application/json" if is_json else "text/plain; charset=utf-8"}
    if secret := steps_of(core, agent).secret:
        ours[SIGNATURE_HEADER] = signature(secret, body)
    return Headers({**ours, **headers})


def deliver_here(runner: Runner, agent: str, body: bytes, headers: Headers) -> Result | None:
    """Take it as a server would, and wait for its run. None if it is ignored."""
    dispatcher = Dispatcher(runner)

    async def deliver() -> Result | None:
        try:
            ticket = await Receiver(runner.core, dispatcher).receive(agent, body, headers, {})
            if not ticket:
                return None
            if not (result := await dispatcher.result(ticket)):
                raise ConflictError(f"it is accepted, and waits in session {ticket.session_id!r}")
            await dispatcher.drain(runner.core.settings.drain_seconds)  # The next may have begun.
            return result
        except Refused as refusal:
            raise LegateError(f"the delivery is refused: {refusal.cause}") from None
        finally:
            await dispatcher.drain(0)

    return run_blocking(deliver())


def deliver_to(server: str, core: Core, agent: str, body: bytes, headers: Headers) -> Json:
    """The ids of its run, or None if it is ignored. The server has this process's settings."""
    url = server.rstrip("/") + core.settings.webhooks.path(quote(agent, safe=""))
    try:
        response = httpx.post(url, content=body, headers=dict(headers), timeout=_TIMEOUT_S)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise ConfigurationError(f"the delivery to {url} failed: {error}") from None
    match response.status_code, read_json(response.text):
        case 202, {"session_id": str(session_id), "run_id": str(run_id)}:
            return {"session_id": session_id, "run_id": run_id}
        case 204, _:
            return None
        case status, {"detail": str(detail)}:
            raise LegateError(f"the delivery is refused with {status}: {detail}")
    raise LegateError(f"{url} answered {response.status_code}, and not as a webhook of Legate's")
