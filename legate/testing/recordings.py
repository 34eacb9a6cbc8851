"""Exported sessions as regression tests."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from legate.domain.errors import NotFoundError
from legate.formatting.text import is_content, safe

if TYPE_CHECKING:
    from legate.application.agents.agent import Agent


def assert_replays(path: str | os.PathLike[str], agent: Agent, *, rules: bool = False) -> None:
    """Assert that the agent, as it is today, takes every step of an export, or of a folder's.

    With `rules`, its approval rules and callbacks run, and must decide as they did.
    No model or tool is called, and no store is opened.
    """
    # Imported here, as pytest loads this module in every run, whether or not it tests an agent.
    from legate.application.context import AppContext
    from legate.application.definitions.spec import agent_spec_of
    from legate.application.sessions.replay import replay_all
    from legate.application.settings import load_settings

    __tracebackhide__ = True
    ctx = AppContext(load_settings(), autoload=True)
    failures = []
    for file in recordings_in(Path(path)):
        replay = replay_all(ctx, [file], current=True, spec=agent_spec_of(agent), rules=rules)
        failures += [f"{file}, event {d.seq}: {d.cause}\n{d.diff}" for d in replay.divergences]
        for reason in replay.unchecked:
            warnings.warn(f"not checked, as {reason}", stacklevel=2)
    if failures:
        raise AssertionError(safe("\n\n".join(failures)))


def recordings_in(path: Path) -> list[Path]:
    """An empty folder is an error, since a test of nothing would pass."""
    if is_content(path) or not path.is_dir():
        return [path]
    if files := sorted(path.rglob("[!.]*.[jJ][sS][oO][nN]")):
        return files
    raise NotFoundError(f"{path} has no .json file; `legate session export` makes one")
