"""What a program adds to authentication: schemes, hooks on tokens and webhooks' validators."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from legate.application.context import AppContext
from legate.domain.values import Frozen
from legate.store.locations import Location
from legate.tools.user_code import USER_FAULTS, call_user

Hook = Literal["before_expiry", "refresh_success", "refresh_failure", "invalidated"]

_HOOK_TIMEOUT_S = 5
_logger = logging.getLogger("legate")


class TokenNotice(Frozen):
    """What a hook is told, which is never the token."""

    hook: Hook
    credential: str
    scheme: str
    user_id: str | None
    expires_at: datetime | None
    error: str | None = None


@dataclass
class Extensions:
    schemes: dict[str, Callable[..., Any]] = field(default_factory=dict)
    validators: dict[str, Callable[..., Any]] = field(default_factory=dict)
    hooks: list[tuple[Hook, Callable[[TokenNotice], object]]] = field(default_factory=list)

    async def tell(self, notice: TokenNotice, mask: Callable[[str], str]) -> None:
        """Call the hooks of this notice. One that fails or hangs is logged, and stops nothing."""
        for function in [function for hook, function in self.hooks if hook == notice.hook]:
            try:
                await asyncio.wait_for(call_user(function, notice), _HOOK_TIMEOUT_S)
            except USER_FAULTS as error:
                _logger.warning("a %s hook failed: %s", notice.hook, mask(repr(error)))


_by_store: dict[Location, Extensions] = {}


def extensions_of(ctx: AppContext) -> Extensions:
    """Return the store's extensions. A project's file thus extends the application loading it."""
    return _by_store.setdefault(ctx.settings.database, Extensions())
