"""Resolve a server's entry for one call, filling in its variables and credentials."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from legate.auth.access import Access
from legate.auth.url_passwords import passwords_in
from legate.domain.agent.mcp import REFERENCE, McpServer, is_secret_name
from legate.domain.errors import ConfigurationError, ToolAuthError

Pairs = tuple[tuple[str, str], ...]

_HEADER_VALUE = re.compile(r"[\t -~]*")
_MIN_SECRET_CHARS = 8


@dataclass(frozen=True, repr=False)
class Target:
    """A resolved command or URL. Calls share a connection only if their targets are equal."""

    command: tuple[str, ...] = ()
    env: Pairs = ()
    cwd: Path | None = None
    url: str = ""
    headers: Pairs = ()
    query: Pairs = ()
    secrets: tuple[str, ...] = ()
    owner: tuple[str, ...] = ()
    """The user or guest whose calls it is for, if they are to have a session of their own."""

    def quote(self, said: bytes | bytearray | str, keep: slice = slice(200)) -> str:
        """Return part of a server's output as one line. It is masked first, then cut."""
        text = said if isinstance(said, str) else said.decode(errors="replace")
        for secret in sorted(self.secrets, key=len, reverse=True):
            if len(secret) >= _MIN_SECRET_CHARS:
                text = text.replace(secret, "[secret]")
        return " ".join(text[keep].split())


async def target_of(server: McpServer, folder: Path, access: Access) -> Target:
    values = _Values(server, access)
    for credential in server.referenced_credentials:
        await access.require(credential)  # A token is fetched here.
    if server.type == "stdio":
        program = _expand_home(values.of("command", server.command or ""))
        command = (program, *(values.of("args", word) for word in server.args))
        cwd = folder / _expand_home(values.of("cwd", server.cwd or ""))
        env = values.each("env", server.env)
        return Target(command, env, cwd, secrets=tuple(values.secrets))
    url, headers = values.of("url", server.url or ""), values.each("headers", server.headers)
    for name, value in headers:
        if not _HEADER_VALUE.fullmatch(name + value):
            raise ConfigurationError(f"{values.where}.headers.{name}: use printable ASCII")
    target = Target(url=url, headers=headers, secrets=tuple(values.secrets))
    return await _authorized(target, server, access)


async def _authorized(target: Target, server: McpServer, access: Access) -> Target:
    """Add the credential's headers and query parameters to a target."""
    import httpx

    try:
        request = httpx.Request("GET", target.url, headers=target.headers)
    except httpx.InvalidURL as error:
        reason = target.quote(str(error))
        raise ConfigurationError(f"mcp_servers.{server.name}.url: {reason}") from None
    for name in server.referenced_credentials:
        if not access.may_use(name, request.url):
            raise ToolAuthError(
                f"credential {name!r} is mapped to other URLs, and is for those alone"
            )
    given = {*request.headers.items(), *request.url.params.multi_items()}
    if not await access.authorize(request, server.credential, server.scheme):
        return target
    headers = tuple(pair for pair in request.headers.items() if pair not in given)
    query = tuple(pair for pair in request.url.params.multi_items() if pair not in given)
    secrets = (*target.secrets, *(re.sub(r"^\w+ ", "", value) for _, value in (*headers, *query)))
    return replace(target, headers=(*target.headers, *headers), query=query, secrets=secrets)


class _Values:
    def __init__(self, server: McpServer, access: Access) -> None:
        self.where = f"mcp_servers.{server.name}"
        self.secrets: list[str] = []
        self._access = access
        self._under_secret_names = {
            found["whole"] or found["variable"]
            for _, text in server.secret_values()
            for found in REFERENCE.finditer(text)
        }

    def each(self, key: str, texts: Mapping[str, str]) -> Pairs:
        filled = ((name, self.of(f"{key}.{name}", text)) for name, text in texts.items())
        return tuple((name, text.strip() if key == "headers" else text) for name, text in filled)

    def of(self, key: str, text: str) -> str:
        return REFERENCE.sub(lambda found: self._value(found, key), text)

    def _value(self, found: re.Match[str], key: str) -> str:
        if credential := found["credential"]:
            self.secrets.append(self._access.secret(credential))
            return self.secrets[-1]
        variable = found["whole"] or found["variable"]
        value = os.environ.get(variable)
        secret = variable in self._under_secret_names or is_secret_name(variable)
        if not value and found["default"] is not None:
            return found["default"]
        if value is None or (secret and not value.strip()):
            raise ConfigurationError(
                f"{self.where}.{key}: the variable {variable} is not set", variables=(variable,)
            )
        for each in ([value.strip()] if secret else []) + passwords_in(value):
            self.secrets.append(each)
            self._access.hide(each)
        return value


def _expand_home(path: str) -> str:
    return re.sub(r"^~(?=/|$)", lambda _: str(Path.home()), path)
