"""`Legate.webhooks`: validators, trial deliveries and the delivery log of inbound webhooks."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.credentials.extensions import extensions_of
from legate.application.results import Result, Ticket
from legate.application.runs.runner import Runner
from legate.application.sync import threaded
from legate.application.webhooks.verification import VALIDATORS
from legate.domain.agent.webhook import Delivery
from legate.domain.errors import ConfigurationError
from legate.projections.records import Page


@type_checked
class Webhooks:
    def __init__(self, ctx: AppContext, runner: Runner) -> None:
        self._ctx = ctx
        self._runner = runner

    def register_validator(self, name: str, function: Callable[..., Any]) -> None:
        """Register `function(request, secret)`, which gives True for a genuine delivery."""
        if not re.fullmatch(r"[\w-]+", name):
            raise ConfigurationError("a validator's name has letters, digits, '_' and '-'")
        if name in VALIDATORS:
            raise ConfigurationError(f"the validator {name!r} is built in; choose another name")
        extensions_of(self._ctx).validators[name] = function

    def log(
        self, agent: str | None = None, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Delivery]:
        """The latest 1,000 refused deliveries and the latest 1,000 others, newest first."""
        from legate.application.repositories.deliveries import deliveries

        return deliveries(self._ctx, agent, limit, cursor)

    def send(self, agent: str, body: bytes, headers: Mapping[str, str]) -> Result | None:
        """Sign a delivery, run it in this process, and return its result. None if it is ignored."""
        from legate.application.webhooks.trials import deliver_here

        return deliver_here(self._runner, agent, body, headers)

    def send_to(
        self, server: str, agent: str, body: bytes, headers: Mapping[str, str]
    ) -> Ticket | None:
        """Sign a delivery and post it to a server that has our settings. None if it is ignored."""
        from legate.application.webhooks.trials import deliver_to

        return deliver_to(self._ctx, server, agent, body, headers)

    log_async = threaded(log)
    send_async = threaded(send)
    send_to_async = threaded(send_to)
