"""Translate a server's entry, as any MCP client spells it, to the keys of `McpServer`.

A key that is not known here is an error, so that no restriction is lost unnoticed.
"""

import re
import shlex
from collections.abc import Callable, Collection, Mapping
from typing import Any

from legate.domain.agent.mcp import McpOAuth, McpServer, is_secret_name
from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown
from legate.domain.values import Json

Entry = dict[str, Any]

_IGNORED = (
    *("description", "comment", "_comment", "$comment", "icon", "iconPath", "gallery", "version"),
    *("source", "dev", "watchPaths", "alwaysLoad", "supports_parallel_tool_calls"),
    "remote",  # In Zed, whether it runs where the project is, as ours all do.
)
_SYNONYMS = {
    **dict.fromkeys(("transport", "transportType"), "type"),
    **dict.fromkeys(("serverUrl", "httpUrl"), "url"),
    **dict.fromkeys(("includeTools", "enabled_tools"), "tools"),
    **dict.fromkeys(("excludeTools", "disabledTools", "disabled_tools"), "exclude_tools"),
    "environment": "env",
    "envFile": "env_file",
    "http_headers": "headers",
    "auth": "oauth",
    "startup_timeout_sec": "start_timeout",
    "tool_timeout_sec": "timeout",
}
_OAUTH_SYNONYMS = {
    **dict.fromkeys(("clientId", "CLIENT_ID"), "client_id"),
    **dict.fromkeys(("clientSecret", "CLIENT_SECRET"), "client_secret"),
    "scope": "scopes",
    "redirectUri": "redirect_uri",
}
_UNASKED = ("auto_approve", "autoApprove", "alwaysAllow", "trust")
_FILLED_IN = ("command", "args", "env", "env_file", "cwd", "url", "headers", "token", "oauth")
_VARIABLE = re.compile(r"(?<!\$)\{env:(\w+)}|\$\{\{ *secrets\.(\w+) *}}")
_BARE_VARIABLE = re.compile(r"(Bearer )?\$([A-Z_][A-Z0-9_]*)")
_INPUT = re.compile(r"\$\{input:([^{}]+)}")
_NOT_AVAILABLE = re.compile(r"\$\{(?:command|config|workspaceFolder):[^{}]*}|\{file:[^{}]*}")
_COMMAND_LINE = re.compile(r"""\s*([\w.-]+|"[^"]+"|'[^']+')\s+\S""")  # A path may hold spaces.
_MAX_SECONDS = 3600  # The most that the clients which count seconds allow.


def read_entry(given: Mapping[str, Json], where: str, settings: Mapping[str, Json]) -> Entry | None:
    """Return an entry in our keys, or None if it is switched off. `settings` are its file's."""
    entry = _renamed({k: v for k, v in given.items() if k not in _IGNORED}, _SYNONYMS, where)
    if entry.pop("disabled", False) or not _taken(entry, "enabled", bool, where, True):
        return None
    if _taken(entry, "sandboxEnabled", bool, where, False):
        raise ConfigurationError(
            f"{where}.sandboxEnabled: Legate has no sandbox for a server; "
            "run it in a container, or remove the key"
        )
    if entry.get("settings") == {}:  # Zed adds it. Only an extension's holds anything.
        del entry["settings"]
    _read_command(entry)
    _read_variables(entry, where)
    _read_approval(entry, where)
    _read_oauth(entry, where)
    if entry.get("tools") == ["*"]:
        del entry["tools"]
    if not _taken(entry, "required", bool, where, True):
        entry.setdefault("optional", True)
    if "startup_timeout_ms" in entry:
        entry["start_timeout"] = _taken(entry, "startup_timeout_ms", int, where, 0) / 1000
    for key in entry.keys() & _FILLED_IN:
        entry[key] = _each_text(entry[key], _references(entry, settings, f"{where}.{key}"))
    if (token := entry.pop("token", None)) is not None:
        variable = re.sub(r"^ENV:(\w+)$", r"${\1}", str(token))
        _add_pairs(entry, "headers", {"Authorization": f"Bearer {variable}"})
    entry["type"] = _type(entry, "httpUrl" in given)
    _check_keys(entry, McpServer.model_fields, where)
    return entry


def in_seconds(entry: Entry) -> Entry:
    """Convert the `timeout` of a file's entry, which most clients count in milliseconds."""
    timeout = str(entry.get("timeout"))
    is_millis = re.fullmatch(r"[0-9]+(\.[0-9]+)?", timeout) and float(timeout) > _MAX_SECONDS
    return entry | {"timeout": float(timeout) / 1000} if is_millis else entry


def with_split_command(entry: Entry, where: str) -> Entry:
    """Split a whole command line in the `command` of a file's entry, as Cursor saves it."""
    if not (isinstance(line := entry.get("command"), str) and _COMMAND_LINE.match(line)):
        return entry
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""  # For Windows' paths.
    try:
        return entry | {"command": list(words)}
    except ValueError:
        raise ConfigurationError(f"{where}.command: a quotation mark is not closed") from None


def _renamed(given: Mapping[str, Json], synonyms: Mapping[str, str], where: str) -> Entry:
    entry: Entry = {}
    for key, value in given.items():
        ours = synonyms.get(key, key)
        if value is not None and entry.setdefault(ours, value) != value:
            raise ConfigurationError(f"{where}: {key} and another key both give its {ours}")
    return entry


def _taken(entry: Entry, key: str, kind: type, where: str, default: Any) -> Any:
    """Remove a key of another client's, and return its value."""
    if not isinstance(value := entry.pop(key, default), kind):
        wanted = {bool: "true or false", int: "a number", list: "a list", dict: "names and values"}
        raise ConfigurationError(f"{where}.{key}: give {wanted[kind]}")
    return value


def _add_pairs(entry: Entry, key: str, pairs: Mapping[str, str]) -> None:
    if pairs and isinstance(entry.get(key, {}), dict):
        entry[key] = {**entry.get(key, {}), **pairs}


def _read_command(entry: Entry) -> None:
    command, args = entry.get("command"), entry.get("args", [])
    if isinstance(command, list) and command and isinstance(args, list):
        entry["command"], *entry["args"] = *command, *args
    # YAML reads a port or a flag as a number or a boolean.
    if isinstance(entry.get("args"), list):
        entry["args"] = list(map(_as_word, entry["args"]))
    for key in ("env", "headers"):
        if isinstance(entry.get(key), dict):
            entry[key] = {name: _as_word(value) for name, value in entry[key].items()}


def _as_word(value: Json) -> Json:
    return str(value).lower() if isinstance(value, int | float) else value


def _read_variables(entry: Entry, where: str) -> None:
    """Read the keys by which Codex names variables. One that it passes on need not be set."""
    passed = _taken(entry, "env_vars", list, where, [])
    if not all(isinstance(name, str) for name in passed):
        raise ConfigurationError(f"{where}.env_vars: give a list of variables' names")
    _add_pairs(entry, "env", {name: f"${{{name}:-}}" for name in passed})
    headers = _taken(entry, "env_http_headers", dict, where, {})
    _add_pairs(entry, "headers", {name: f"${{{each}}}" for name, each in headers.items()})
    if variable := entry.pop("bearer_token_env_var", None):
        entry["token"] = f"${{{variable}}}"


def _read_approval(entry: Entry, where: str) -> None:
    lists = [_unasked(entry.pop(key), f"{where}.{key}") for key in _UNASKED if key in entry]
    if mode := entry.pop("default_tools_approval_mode", None):
        lists.append(["*"] if mode == "approve" else [])
    if lists and "approval" not in entry:
        entry["auto_approve"] = [name for names in lists for name in names]


def _unasked(given: Json, where: str) -> list[Json]:
    if isinstance(given, bool):
        return ["*"] if given else []
    if not isinstance(given, list):
        raise ConfigurationError(f"{where}: give a list of tools")
    return given


def _read_oauth(entry: Entry, where: str) -> None:
    if isinstance(entry.get("oauth"), bool):
        entry["oauth"] = {"enabled": entry["oauth"]}
    if isinstance(entry.get("oauth"), dict):
        entry["oauth"] = oauth = _renamed(entry["oauth"], _OAUTH_SYNONYMS, f"{where}.oauth")
        if isinstance(oauth.get("scopes"), str):
            oauth["scopes"] = oauth["scopes"].split()
        if port := _taken(oauth, "callbackPort", int, f"{where}.oauth", 0):
            oauth.setdefault("redirect_uri", f"http://localhost:{port}/callback")
        _check_keys(oauth, McpOAuth.model_fields, f"{where}.oauth")


def _references(entry: Entry, settings: Mapping[str, Json], where: str) -> Callable[[str], str]:
    """Return the function that rewrites other clients' references in a text as ours."""
    # In `sh -c $LINE`, a variable of the entry's own is for the shell to fill in.
    own = entry["env"] if where.endswith(".args") and isinstance(entry.get("env"), dict) else {}

    def rewritten(text: str) -> str:
        if found := _NOT_AVAILABLE.search(text):
            cure = "write its value, or ${VARIABLE}"
            raise ConfigurationError(f"{where}: Legate cannot fill in {found[0][:100]}; {cure}")
        if (bare := _BARE_VARIABLE.fullmatch(text)) and bare[2] not in own:
            return f"{bare[1] or ''}${{{bare[2]}}}"
        text = _VARIABLE.sub(lambda found: f"${{{found[1] or found[2]}}}", text)
        return _INPUT.sub(lambda found: _input(found[1], settings.get("inputs")), text)

    return rewritten


def _input(id: str, inputs: Json) -> str:
    """Make a variable of what VS Code would ask for. A password's gets a name that is masked."""
    declared = inputs if isinstance(inputs, list) else []
    asked = next((each for each in declared if isinstance(each, dict) and each.get("id") == id), {})
    name = "INPUT_" + re.sub(r"\W", "_", id, flags=re.ASCII).upper()
    if asked.get("password"):
        return f"${{{name if is_secret_name(name) else name + '_SECRET'}}}"
    default = asked.get("default")
    is_plain = isinstance(default, str) and "}" not in default
    return f"${{{name}:-{default}}}" if is_plain else f"${{{name}}}"


def _each_text(value: Json, change: Callable[[str], str]) -> Json:
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    if isinstance(value, dict):
        return {key: _each_text(each, change) for key, each in value.items()}
    return change(value) if isinstance(value, str) else value


def _type(entry: Entry, is_http: bool) -> str:
    is_sse = not is_http and re.search(r"/sse/?(\?|$)", str(entry.get("url")))
    kind = str(entry.get("type", "remote" if "url" in entry else "local")).lower()
    if re.fullmatch(r"streamable.?http", kind):
        return "http"
    return {"local": "stdio", "remote": "sse" if is_sse else "http"}.get(kind, kind)


def _check_keys(entry: Entry, known: Collection[str], where: str) -> None:
    if extra := entry.keys() - known:
        raise ConfigurationError(f"{where}: {unknown('key', min(extra), known)}")
