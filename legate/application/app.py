"""The application: the one place where everything is wired together."""

import os
import threading
from typing import Self

from legate.application.agents import Agents
from legate.application.audit import Audit
from legate.application.core import Core
from legate.application.running import Runner
from legate.application.sessions import Sessions
from legate.application.settings import Settings, load_settings
from legate.application.tools import Tools


class Legate:
    """A store and what can be done with it. Arguments take precedence over other settings."""

    def __init__(
        self,
        database_url: str | None = None,
        *,
        app_name: str | None = None,
        home: str | os.PathLike[str] | None = None,
        master_key: str | None = None,
        model: str | None = None,
        api_token: str | None = None,
    ) -> None:
        self._core = Core(load_settings(**{k: v for k, v in locals().items() if k != "self"}))
        self._runner = Runner(self._core)
        self.agents = Agents(self._core, self)
        self.sessions = Sessions(self._core)
        self.tools = Tools(self._core)
        self.audit = Audit(self._core)

    def close(self) -> None:
        """Close the store. Leaving the process does so too."""
        self._core.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


_default: dict[tuple[Settings, int], Legate] = {}
_choosing = threading.Lock()


def default_app() -> Legate:
    """The application of agents that are given none, for the settings as they are now."""
    key = (load_settings(), os.getpid())
    with _choosing:
        if key not in _default:
            _default.clear()
            _default[key] = Legate()
        return _default[key]


def core_of(app: Legate) -> Core:
    """For Legate's own interfaces, which also tend the store."""
    return app._core
