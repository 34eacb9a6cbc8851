"""Where this installation came from, which is no index, and how to add an optional part to it."""

import json
import shlex
import sys
from importlib import metadata, util
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from legate.domain.errors import ConfigurationError

DISTRIBUTION = "legate-agents"


def missing_extra(name: str) -> ConfigurationError:
    """The error for an extra that is not installed, ending in a command that installs it."""
    problem = f"Legate's '{name}' extra is not installed"
    requirement = _requirement(name)
    if requirement is None:
        return ConfigurationError(f"{problem}. In a clone of Legate, run: {_pip(f'.[{name}]')}")
    return ConfigurationError(f"{problem}. Run: {_pip(*requirement)}")


def own_requirement() -> str:
    """A line of requirements.txt that installs Legate from where this copy came."""
    if origin := _origin():
        return f"{DISTRIBUTION} @ {_address(origin)}"
    return (
        f"# {DISTRIBUTION} is on no index: add `{DISTRIBUTION} @ URL`, with its clone or git URL."
    )


def _origin() -> dict[str, Any] | None:
    """As its installer recorded it."""
    try:
        record = metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None
    return json.loads(record) if record else None


def _requirement(extra: str) -> list[str] | None:
    """As pip's arguments."""
    if not (origin := _origin()):
        return None
    url = urlsplit(origin["url"])
    if url.scheme == "file" and "vcs_info" not in origin:
        path = f"{url2pathname(url.path)}[{extra}]"
        return ["-e", path] if origin.get("dir_info", {}).get("editable") else [path]
    return [f"{DISTRIBUTION}[{extra}] @ {_address(origin)}"]


def _address(origin: dict[str, Any]) -> str:
    url = urlsplit(origin["url"])
    # A user, password or query may be a secret. SSH needs its user, which is none.
    user = f"{url.username}@" if url.scheme == "ssh" and url.username else ""
    address = f"{url.scheme}://{user}{url.netloc.rpartition('@')[2]}{url.path}"
    if vcs := origin.get("vcs_info"):
        address = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        address += f"#subdirectory={folder}"
    return address


def _pip(*arguments: str) -> str:
    # The environments that uv makes have no pip.
    if util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install", *arguments]
    else:
        command = ["uv", "pip", "install", "--python", sys.executable, *arguments]
    return shlex.join(command)
