"""Commands and queries on credentials, schemes and URL mappings."""

from legate.application.core import Core
from legate.application.running import Runner


class Auth:
    def __init__(self, core: Core, runner: Runner) -> None:
        self._core = core
        self._runner = runner
