"""An agent's MCP servers, as its definition has them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from legate.domain.errors import ConfigurationError
from legate.domain.limits import Seconds
from legate.domain.messages import Effect
from legate.domain.validation import unknown
from legate.domain.values import Frozen, Json, digest

REFERENCE = re.compile(
    r"^ENV:(?P<whole>\w+)$|\$\{credential:(?P<credential>[^}]+)}"
    r"|\$\{(?:env:)?(?P<variable>\w+)(?::-(?P<default>[^}]*))?}"
)
"""Matches a reference to a variable or a credential in a server's entry. It is resolved on use."""

_SECRET_NAME = re.compile(
    r"token(?!s|iz)|secret|passw|authorization|cookie|(api|access|private|[\W_]|^)key$|_pat$", re.I
)
_PLACE_NAME = re.compile(r"[_-](path|file|dir|url|env|type)$", re.I)
_OPTION = re.compile(r"^(--[\w-]+)[=\n]([^-\s]\S{7,}|\$\S+|ENV:\w+)$", re.M)
_ASSIGNMENT = re.compile(r"^(?:--?[\w-]+=)?(\w[\w-]*)(?:=|: ?)(\S.{7,}|\$\S+)$", re.M)
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_NAME = re.compile(r"\w[\w .-]{0,62}")
_OF_OTHER_CLIENTS = ("description", "disabled")
_SYNONYMS = {"transport": "type", "serverUrl": "url", "httpUrl": "url"}
_UNASKED = ("auto_approve", "autoApprove", "alwaysAllow")


class RemoteTool(NamedTuple):
    """A tool as its server lists it. `hinted` is the effect that the server claims for it."""

    name: str
    description: str
    parameters: dict[str, Json]
    hinted: Effect


class McpServer(Frozen):
    """In `effects`, `*` stands for every other tool. The defaults are part of the stored format."""

    name: str
    type: Literal["stdio", "http", "sse"]
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    credential: str | None = None
    scheme: str | None = None
    tools: tuple[str, ...] | None = None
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
        local = ("command", "args", "env", "cwd")
        remote = ("url", "headers", "credential", "scheme")
        own, other = (local, remote) if self.type == "stdio" else (remote, local)
        if not getattr(self, own[0]):
            yield f"a server of type {self.type} needs a {own[0]}"
        for key in filter(lambda key: getattr(self, key), other):
            yield f"{key} is not for a server of type {self.type}"
        if self.url and not re.match(r"https?://[^/?#@\s]+(/|\?|$)", self.url):
            yield "url: give http:// or https://, a host, and no user or password"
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
        for password in _PASSWORD_IN_URL.findall("\n".join([args, *self.env.values()])):
            yield "a URL's password", password


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _PLACE_NAME.search(name)


def read_servers(given: Json, where: str) -> list[dict[str, Json]]:
    """Normalise a list of servers, servers by name, or a whole `mcpServers` document to a list."""
    if isinstance(given, dict):
        document = given.get("servers")  # Unless that is a server's name.
        given = given.get("mcpServers", document if _by_name(document) else given)
    if _by_name(given):
        given = [{"name": name} | entry for name, entry in given.items()]
    if not (isinstance(given, list) and all(isinstance(entry, dict) for entry in given)):
        raise ConfigurationError(f"{where}: give a list of servers, or servers by name")
    entries = [_entry(e, f"{where}.{n}") for n, e in enumerate(given) if not e.get("disabled")]
    guesses = [str(entry.get("name") or _guessed_name(entry)) for entry in entries]
    for entry, guess in zip(entries, guesses, strict=True):
        # Never by its place in the list, or another order would give tools other names.
        own = digest([entry.get(key) for key in ("command", "args", "url")])[:6]
        entry.setdefault("name", guess if guesses.count(guess) == 1 else f"{guess}-{own}")
    for name, count in Counter(str(entry["name"]) for entry in entries).items():
        if count > 1:
            raise ConfigurationError(f"{where}: two servers are named {name!r}")
    return entries


def _by_name(given: Json) -> bool:
    return isinstance(given, dict) and all(isinstance(entry, dict) for entry in given.values())


def _entry(given: Mapping[str, Json], where: str) -> dict[str, Json]:
    entry = {
        _SYNONYMS.get(key, key): value
        for key, value in given.items()
        if value is not None and key not in _OF_OTHER_CLIENTS
    }
    lists = [_unasked(entry.pop(key), f"{where}.{key}") for key in _UNASKED if key in entry]
    if lists and "approval" not in entry:
        entry["auto_approve"] = [name for names in lists for name in names]
    token = entry.pop("token", None)
    if token is not None and isinstance(entry.get("headers", {}), dict):
        variable = re.sub(r"^ENV:(\w+)$", r"${\1}", str(token))
        entry["headers"] = {**entry.get("headers", {}), "Authorization": f"Bearer {variable}"}
    remote = "sse" if re.search(r"/sse/?(\?|$)", str(entry.get("url"))) else "http"
    kind = str(entry.get("type", remote if "url" in entry else "stdio"))
    entry["type"] = "http" if re.fullmatch(r"streamable.?http", kind, re.I) else kind.lower()
    if extra := entry.keys() - McpServer.model_fields:
        raise ConfigurationError(f"{where}: {unknown('key', min(extra), McpServer.model_fields)}")
    # YAML reads a port or a flag as a number or a boolean.
    if isinstance(entry.get("args"), list):
        entry["args"] = list(map(_as_word, entry["args"]))
    for key in ("env", "headers"):
        if isinstance(entry.get(key), dict):
            entry[key] = {name: _as_word(value) for name, value in entry[key].items()}
    return entry


def _unasked(given: Json, where: str) -> list[Json]:
    if isinstance(given, bool):
        return ["*"] if given else []
    if not isinstance(given, list):
        raise ConfigurationError(f"{where}: give a list of tools")
    return given


def _as_word(value: Json) -> Json:
    return str(value).lower() if isinstance(value, int | float) else value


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
