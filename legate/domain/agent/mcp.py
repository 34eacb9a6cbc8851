"""An agent's MCP servers, as its definition has them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePath, PurePosixPath
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from legate.domain.errors import ConfigurationError
from legate.domain.limits import Seconds
from legate.domain.messages import Effect
from legate.domain.values import Frozen, Json, digest

REFERENCE = re.compile(
    r"^ENV:(?P<whole>\w+)$|\$\{credential:(?P<credential>[^}]+)}"
    r"|\$\{(?:env:)?(?P<variable>\w+)(?::-(?P<default>[^}]*))?}"
)
"""Matches a reference to a variable or a credential in a server's entry. It is resolved on use."""
WEB_URL = re.compile(r"https?://[^/?#@\s]+(/|\?|$)")
URL_FAULT = "url: give http:// or https://, a host, and no user or password"

_SECRET_NAME = re.compile(
    r"token(?!s|iz)|secret|passw|authorization|cookie|(api|access|private|[\W_]|^)key$|_pat$", re.I
)
_PLACE_NAME = re.compile(r"[_-](path|file|dir|url|env|type)$", re.I)
_OPTION = re.compile(r"^(--[\w-]+)[=\n]([^-\s]\S{7,}|\$\S+|ENV:\w+)$", re.M)
_ASSIGNMENT = re.compile(r"^(?:--?[\w-]+=)?(\w[\w-]*)(?:=|: ?)(\S.{7,}|\$\S+)$", re.M)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_NAME = re.compile(r"\w[\w .-]{0,62}")


class RemoteTool(NamedTuple):
    """A tool as its server lists it. `hinted` is the effect that the server claims for it."""

    name: str
    description: str
    parameters: dict[str, Json]
    hinted: Effect


class McpOAuth(Frozen):
    """How to sign in to a server. Without a `client_id`, Legate registers a client itself."""

    enabled: bool = True
    client_id: str | None = None
    client_secret: str | None = None
    scopes: tuple[str, ...] = ()
    redirect_uri: str | None = None

    @property
    def secret_variable(self) -> str | None:
        """The variable that holds the client's secret."""
        found = REFERENCE.fullmatch(self.client_secret or "")
        return found["whole"] or found["variable"] if found and not found["default"] else None


class McpServer(Frozen):
    """In `effects`, `*` stands for every other tool. The defaults are part of the stored format."""

    name: str
    type: Literal["stdio", "http", "sse"]
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_file: str | None = None
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    credential: str | None = None
    scheme: str | None = None
    oauth: McpOAuth | None = None
    tools: tuple[str, ...] | None = None
    exclude_tools: tuple[str, ...] = ()
    effects: dict[str, Effect] = {}
    trust_hints: bool = False
    approval: bool | tuple[str, ...] = False
    auto_approve: tuple[str, ...] | None = None
    """If set, the only tools that need no approval."""
    timeout: Seconds = 30
    start_timeout: Seconds = 30
    idle_timeout: Seconds = 300
    optional: bool = False

    @property
    def referenced_credentials(self) -> list[str]:
        texts = self.command, *self.args, self.cwd, self.url, *(self.env | self.headers).values()
        found = (each["credential"] for text in texts for each in REFERENCE.finditer(text or ""))
        return list(filter(None, found))

    @property
    def may_sign_in(self) -> bool:
        """True if a 401 is to be met by OAuth. In an entry with a key, it means a wrong key."""
        if self.oauth:
            return self.oauth.enabled
        return not (self.referenced_credentials or any(self.secret_values()))

    def offers(self, tool: str) -> bool:
        return (self.tools is None or tool in self.tools) and tool not in self.exclude_tools

    def effect_of(self, tool: str, hinted: Effect) -> Effect:
        default = hinted if self.trust_hints else "write"
        return self.effects.get(tool) or self.effects.get("*") or default

    def needs_approval(self, tool: str) -> bool:
        if self.auto_approve is not None:
            return not {tool, "*"}.intersection(self.auto_approve)
        return self.approval if isinstance(self.approval, bool) else tool in self.approval

    def faults(self) -> Iterator[str]:
        if not _NAME.fullmatch(self.name):
            yield "name: use 1 to 63 letters, digits, '_', '-', '.' and ' '"
        local = ("command", "args", "env", "env_file", "cwd")
        remote = ("url", "headers", "credential", "scheme", "oauth")
        own, other = (local, remote) if self.type == "stdio" else (remote, local)
        if not getattr(self, own[0]):
            yield f"a server of type {self.type} needs a {own[0]}"
        for key in filter(lambda key: getattr(self, key), other):
            yield f"{key} is not for a server of type {self.type}"
        if self.url and not (REFERENCE.match(self.url) or WEB_URL.match(self.url)):
            yield URL_FAULT
        if self.oauth and self.oauth.client_secret:
            if not self.oauth.secret_variable:
                yield "oauth.client_secret: a definition is no place for one; write ${VARIABLE}"
            if not self.oauth.client_id:
                yield "oauth.client_secret needs its client_id"
        for place, value in self.secret_values():
            reference = REFERENCE.search(value)
            if value and (not reference or reference["default"]):
                yield (
                    f"{place} looks like a secret, and a definition is no place for one; "
                    "write ${VARIABLE} or ${credential:NAME}"
                )

    def secret_values(self) -> Iterator[tuple[str, str]]:
        """Yield the place and the text of each value whose name suggests a secret."""
        for key, pairs in (
            ("env", self.env.items()),
            ("headers", self.headers.items()),
            ("url", parse_qsl((self.url or "").partition("?")[2])),
            ("args", _OPTION.findall(args := "\n".join(self.args)) + _ASSIGNMENT.findall(args)),
        ):
            yield from ((f"{key}.{name}", text) for name, text in pairs if is_secret_name(name))
        for password in _PASSWORD_IN_URL.findall(
            "\n".join([args, self.url or "", *self.env.values()])
        ):
            yield "a URL's password", password


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _PLACE_NAME.search(name)


def with_places(text: str, folder: PurePath, home: PurePath) -> str:
    """Fill in the variables by which editors name the project's folder and the user's."""
    places = {
        **dict.fromkeys(("workspaceFolder", "workspaceRoot"), str(folder)),
        "workspaceFolderBasename": folder.name,
        "userHome": str(home),
        **dict.fromkeys(("pathSeparator", "/"), "/"),
    }
    return re.sub(r"\$\{([\w/]+)}", lambda found: places.get(found[1], found[0]), text)


def named(entries: list[dict[str, Json]], where: str) -> list[dict[str, Json]]:
    """Give each entry that has no name one of its own."""
    guesses = [str(entry.get("name") or _guessed_name(entry)) for entry in entries]
    for entry, guess in zip(entries, guesses, strict=True):
        # Never by its place in the list, or another order would give tools other names.
        own = digest([entry.get(key) for key in ("command", "args", "url")])[:6]
        entry.setdefault("name", guess if guesses.count(guess) == 1 else f"{guess}-{own}")
    for name, count in Counter(str(entry["name"]) for entry in entries).items():
        if count > 1:
            raise ConfigurationError(f"{where}: two servers are named {name!r}")
    return entries


def _guessed_name(entry: Mapping[str, Json]) -> str:
    args = entry.get("args") if isinstance(entry.get("args"), list) else []
    line = "\n".join(map(str, (*(args or ()), "--", entry.get("command", ""))))
    for form in (_OPTION, _ASSIGNMENT):
        line = form.sub(lambda pair: "" if is_secret_name(pair[1]) else pair[0], line)
    line = _PASSWORD_IN_URL.sub("://", line)
    words = [word for word in line.split("\n") if word and word[0] != "-"]
    try:
        guess = (
            urlsplit(str(entry["url"])).hostname if "url" in entry else PurePosixPath(words[0]).stem
        )
    except (ValueError, IndexError):
        guess = None
    return re.sub(r"[^\w-]+", "-", guess or "").strip("-")[:40] or "server"
