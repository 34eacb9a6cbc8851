"""Resolve a server's entry for one call, filling in its variables and credentials."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from legate.auth.access import Access, SignIn
from legate.auth.credentials import ENV
from legate.auth.url_passwords import passwords_in
from legate.domain.agent.mcp import (
    REFERENCE,
    URL_FAULT,
    WEB_URL,
    McpOAuth,
    McpServer,
    is_secret_name,
    with_places,
)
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
    sign_in: SignIn | None = None
    """How to get a token if the server answers 401. None if the entry has a credential."""
    is_signed_in: bool = False

    def quote(self, said: bytes | bytearray | str, keep: slice = slice(200)) -> str:
        """Return part of a server's output as one line. It is masked first, then cut."""
        text = said if isinstance(said, str) else said.decode(errors="replace")
        for secret in sorted(self.secrets, key=len, reverse=True):
            if len(secret) >= _MIN_SECRET_CHARS:
                text = text.replace(secret, "[secret]")
        return " ".join(text[keep].split())


async def target_of(server: McpServer, folder: Path, access: Access) -> Target:
    values = _Values(server, folder, access)
    for credential in server.referenced_credentials:
        await access.require(credential)  # A token is fetched here.
    if server.type == "stdio":
        program = _expand_home(values.of("command", server.command or ""))
        command = (program, *(values.of("args", word) for word in server.args))
        cwd = folder / _expand_home(values.of("cwd", server.cwd or ""))
        inherited = values.in_file(server.env_file) if server.env_file else {}
        env = tuple((inherited | dict(values.each("env", server.env))).items())
        return Target(command, env, cwd, secrets=tuple(values.secrets))
    url, headers = values.of("url", server.url or ""), values.each("headers", server.headers)
    if not WEB_URL.match(url):
        raise ConfigurationError(f"{values.where}.{URL_FAULT}")
    for name, value in headers:
        if not _HEADER_VALUE.fullmatch(name + value):
            raise ConfigurationError(f"{values.where}.headers.{name}: use printable ASCII")
    target = Target(url=url, headers=headers, secrets=tuple(values.secrets))
    return await _authorized(target, server, values, access)


async def _authorized(
    target: Target, server: McpServer, values: "_Values", access: Access
) -> Target:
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
        # A scheme records the URL up to its query, so that part must hold no secret.
        if not server.may_sign_in or any(s in target.url.partition("?")[0] for s in target.secrets):
            return target
        sign_in = values.sign_in(
            str(request.url.copy_with(fragment=None)), server.oauth or McpOAuth()
        )
        is_signed_in = await access.authorize_if_signed_in(request, sign_in)
        target = replace(target, sign_in=sign_in, is_signed_in=is_signed_in)
    headers = tuple(pair for pair in request.headers.items() if pair not in given)
    query = tuple(pair for pair in request.url.params.multi_items() if pair not in given)
    secrets = (*target.secrets, *(re.sub(r"^\w+ ", "", value) for _, value in (*headers, *query)))
    return replace(target, headers=(*target.headers, *headers), query=query, secrets=secrets)


class _Values:
    def __init__(self, server: McpServer, folder: Path, access: Access) -> None:
        self.where = f"mcp_servers.{server.name}"
        self.secrets: list[str] = []
        self._folder = folder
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
        text = with_places(text, self._folder, Path.home())
        return REFERENCE.sub(lambda found: self._value(found, key), text)

    def in_file(self, path: str) -> dict[str, str]:
        """Read an entry's `env_file`, but for Legate's own settings, such as its master key."""
        from dotenv import dotenv_values

        file = self._folder / _expand_home(self.of("env_file", path))
        try:
            with file.open(encoding="utf-8-sig") as stream:
                read = dotenv_values(stream=stream, interpolate=False)
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise ConfigurationError(f"{self.where}.env_file: {file}: {cause}") from None
        found = {k: v for k, v in read.items() if v is not None and not k.startswith("LEGATE_")}
        for name, value in found.items():
            self._hide(value, is_secret_name(name))
        return found

    def sign_in(self, url: str, oauth: McpOAuth) -> SignIn:
        if oauth.client_secret:
            self.of("oauth.client_secret", oauth.client_secret)  # To fail now if it is not set.
        return SignIn(
            url,
            client_id=oauth.client_id and self.of("oauth.client_id", oauth.client_id),
            client_secret=oauth.secret_variable and ENV + oauth.secret_variable,
            scopes=oauth.scopes,
            redirect_uri=oauth.redirect_uri and self.of("oauth.redirect_uri", oauth.redirect_uri),
        )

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
        self._hide(value, secret)
        return value

    def _hide(self, value: str, is_secret: bool) -> None:
        for each in ([value.strip()] if is_secret else []) + passwords_in(value):
            self.secrets.append(each)
            self._access.hide(each)


def _expand_home(path: str) -> str:
    return re.sub(r"^~(?=/|$)", lambda _: str(Path.home()), path)
