"""Inbound webhooks, as a program and the command line see them."""

import re
from collections.abc import Callable
from typing import Any

from legate.application.arguments import type_checked
from legate.application.core import Core
from legate.application.extensions import extensions_of
from legate.application.webhook_steps import VALIDATORS
from legate.domain.errors import ConfigurationError
from legate.domain.webhooks import Delivery
from legate.projections.records import Page


@type_checked
class Webhooks:
    def __init__(self, core: Core) -> None:
        self._core = core

    def register_validator(self, name: str, function: Callable[..., Any]) -> None:
        """Name `function(request, secret)`, which gives True for a genuine delivery."""
        if not re.fullmatch(r"[\w-]+", name):
            raise ConfigurationError("a validator's name has letters, digits, '_' and '-'")
        if name in VALIDATORS:
            raise ConfigurationError(f"the validator {name!r} is built in; choose another name")
        extensions_of(self._core).validators[name] = function

    def log(
        self, agent: str | None = None, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Delivery]:
        """The latest 1,000 refused deliveries and the latest 1,000 others, newest first."""
        from legate.application.webhook_log import deliveries

        return deliveries(self._core, agent, limit, cursor)
