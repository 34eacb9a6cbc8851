"""The settings of inbound webhooks. Among the others, each name has `webhooks_` before it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown
from legate.domain.webhooks import SECRET_FORM, names_a_secret

_PATH = re.compile(r"(/[\w~-][\w.~-]*)*", re.ASCII)
_AGENT = "/:agent_name"
_TAKEN = ("/api/", "/v1/", "/a2a/", "/mcp")


@dataclass(frozen=True)
class WebhookSettings:
    listener_enabled: bool = True
    enable_dynamic_agent_handler: bool = True
    listen_address: str = "127.0.0.1"
    listen_port: int = 9292
    base_path: str = "/webhooks"
    dynamic_agent_route_pattern: str = f"/agents{_AGENT}/trigger"
    global_secret: str = ""
    global_validator: str = "hmac_sha256"

    def __post_init__(self) -> None:
        pattern, path = self.dynamic_agent_route_pattern, self.path("name")
        if not (pattern.startswith("/") and f"{pattern}/".count(f"{_AGENT}/") == 1):
            raise ConfigurationError(
                f"webhooks_dynamic_agent_route_pattern is a path with one {_AGENT}, not {pattern!r}"
            )
        if not _PATH.fullmatch(path) or path.startswith(_TAKEN):
            raise ConfigurationError(
                f"webhooks_base_path and the route's pattern give {path!r}; it must be a plain "
                f"path that starts with /, and not with {', '.join(_TAKEN)}"
            )
        if self.global_secret and not names_a_secret(self.global_secret):
            raise ConfigurationError(f"webhooks_global_secret: {SECRET_FORM}")

    def path(self, agent: str) -> str:
        route = self.dynamic_agent_route_pattern.replace(_AGENT, f"/{agent}")
        return self.base_path.rstrip("/") + route


WEBHOOK_SETTINGS: dict[str, Any] = {
    f"webhooks_{field.name}": field.default for field in fields(WebhookSettings)
}
"""Each with its default."""


def flattened(table: object, where: str = "") -> dict[str, str]:
    """From `[webhooks]` in `legate.toml`, or `configure(webhooks=...)`."""
    if not isinstance(table, Mapping):
        raise ConfigurationError(f"{where}webhooks is a table of settings, such as base_path")
    for name in table:
        if f"webhooks_{name}" not in WEBHOOK_SETTINGS:
            known = [field.name for field in fields(WebhookSettings)]
            raise ConfigurationError(where + unknown("setting of webhooks", name, known))
    return {f"webhooks_{name}": str(value) for name, value in table.items() if value is not None}
