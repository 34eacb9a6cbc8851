"""Read MCP servers from a definition, or from the configuration file of another client."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from legate.domain.agent.mcp import named
from legate.domain.agent.mcp_entries import in_seconds, read_entry, with_split_command
from legate.domain.errors import ConfigurationError
from legate.domain.values import Json, canonical

_SECTIONS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp")
# A text is matched to its end, closed or not, so that no input takes more than one pass.
_TEXT = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"({_TEXT})|//[^\r\n]*|/\*.*?\*/|(/\*.*)", re.S)
_LAST_COMMA = re.compile(rf"({_TEXT})|,(?=\s*+[]}}])", re.S)
_RULE = re.compile(r"(?i:tools?)(?![a-z])|(?i:permission|approv|sandbox|polic|hooks|mcp\w*servers)")
_MAY_HOLD_RULES = ("admin", "agent", "agents", "general", "mode", "security")


def read_servers(given: Json, where: str) -> list[dict[str, Json]]:
    """Normalise a list of servers, servers by name, or another client's file or its text."""
    if isinstance(given, str) and re.match(r"[\s\ufeff]*[\[{/]", given):
        given = _parsed(given, where)
    document: dict[str, Any] = {}
    if section := _section(given) if isinstance(given, dict) else None:
        document, given = given, given[section]
        if section == "mcp" and _is_by_name(given.get("servers")):
            document, given = document | {"mcp": _without(given, "servers")}, given["servers"]
            document |= _without(document["mcp"], "allowed", "excluded")
        else:
            document = _without(document, section)
        _refuse_rules(document, where)
    elif isinstance(given, dict) and _is_only_settings(given):
        raise ConfigurationError(f"{where}: this file has no servers, as it has no `mcpServers`")
    if _is_by_name(given):
        chosen = _chosen(given, document.get("mcp"), where)
        # Registries' names are like `owner/server`.
        given = [{"name": re.sub(r"[/@:]+", "-", n.lstrip("@"))} | given[n] for n in chosen]
    if not (isinstance(given, list) and all(isinstance(entry, dict) for entry in given)):
        raise ConfigurationError(f"{where}: give a list of servers, or servers by name")
    if section:
        given = [
            with_split_command(in_seconds(each), f"{where}.{n}") for n, each in enumerate(given)
        ]
    entries = (read_entry(each, f"{where}.{n}", document) for n, each in enumerate(given))
    return named([entry for entry in entries if entry is not None], where)


def _parsed(text: str, where: str) -> Json:
    """Parse JSON with comments and trailing commas. They are blanked, so errors keep their line."""

    def blank(found: re.Match[str]) -> str:
        return found[0] if found.lastindex else re.sub(r"[^\r\n]", " ", found[0])

    plain = _LAST_COMMA.sub(blank, _COMMENT.sub(blank, text.removeprefix("\ufeff")))
    try:
        return canonical(json.loads(plain), where)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{where} is not JSON ({error})") from None


def _section(document: Mapping[str, Json]) -> str | None:
    """Find the key that holds a file's servers. None if this is no file, but servers by name."""
    if "mcpServers" in document:
        return "mcpServers"
    for key in _SECTIONS:
        found = document.get(key)
        if _is_by_name(found) or (isinstance(found, dict) and _is_by_name(found.get("servers"))):
            return key
    return None


def _is_only_settings(document: Mapping[str, Json]) -> bool:
    """True for Claude Desktop's file as it is before a server is added."""
    entries = (each for each in document.values() if isinstance(each, dict))
    has_server = any(each.keys() & {"command", "url"} for each in entries)
    return bool(document.keys() & {"preferences", "globalShortcut"}) and not has_server


def _is_by_name(given: Json) -> bool:
    return isinstance(given, dict) and all(isinstance(entry, dict) for entry in given.values())


def _without(keys: Mapping[str, Json], *names: str) -> dict[str, Json]:
    return {key: value for key, value in keys.items() if key not in names}


def _chosen(servers: Mapping[str, Json], settings: Json, where: str) -> list[str]:
    """Apply Gemini CLI's `mcp.allowed` and `mcp.excluded`."""
    lists = settings if isinstance(settings, dict) else {}
    allowed, excluded = lists.get("allowed", list(servers)), lists.get("excluded", [])
    if not (isinstance(allowed, list) and isinstance(excluded, list)):
        raise ConfigurationError(f"{where}: mcp.allowed and mcp.excluded are lists of servers")
    return [name for name in servers if name in allowed and name not in excluded]


def _refuse_rules(settings: Mapping[str, Json], where: str) -> None:
    if rule := next(_rules(settings), None):
        raise ConfigurationError(
            f"{where}: the file's {rule!r} may restrict tools or ask for approval, and Legate "
            "cannot apply it; remove it, and say so with a server's `tools`, `exclude_tools` "
            "or `approval`"
        )


def _rules(settings: Mapping[str, Json], above: str = "") -> Iterator[str]:
    """Yield the settings beside a file's servers that bear on what their tools may do."""
    for key, value in settings.items():
        if _RULE.search(key) and value not in (None, {}):
            yield above + key
        elif isinstance(value, dict) and (above or key in _MAY_HOLD_RULES):
            yield from _rules(value, f"{above}{key}.")
