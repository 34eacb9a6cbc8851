"""Wire up what every run needs: the store, the project and the runner."""

from legate import forks
from legate.application.context import AppContext
from legate.application.results import OnEvent, Result
from legate.application.runs.runner import Runner
from legate.application.settings import Settings, load_settings
from legate.application.timers.catch_up import CatchUp


class Application:
    """A store that agents can run on. `Legate` adds the commands and queries."""

    def __init__(self, settings: Settings, autoload: bool = True) -> None:
        self._ctx = AppContext(settings, autoload)
        self._runner = Runner(self._ctx, hosts={"plan": _resume_plan})
        self._runner.on_advance = CatchUp(self._runner)


_default: dict[Settings, Application] = {}
_choosing = forks.lock()


def default_application() -> Application:
    """The application of agents that are given none, for the settings as they are now."""
    settings = load_settings()
    with _choosing:
        if settings not in _default:
            _default.clear()
            _default[settings] = Application(settings)
        return _default[settings]


async def _resume_plan(
    runner: Runner, plan_id: str, session_id: str, on_event: OnEvent | None, wait: bool
) -> Result | None:
    from legate.application.plans.service import resume_plan  # Slow to import, and seldom needed.

    return await resume_plan(runner, plan_id, session_id, on_event, wait)
