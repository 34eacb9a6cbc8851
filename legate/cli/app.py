"""Open the application that a command works on: the local one, or a server's."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from legate.cli.remote.options import target
from legate.cli.render.terminal import err, stdout_reserved
from legate.domain.errors import NotFoundError
from legate.formatting.wording import count

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.cli.backend import Backend
    from legate.projections.records import SessionRow


@contextmanager
def open_app(autoload: bool = True) -> Iterator["Legate"]:
    """Open the local application. While it is open, only `out` reaches standard output."""
    from legate.application.app import Legate

    assert target.url is None, "a command that takes --server must use open_backend"
    with stdout_reserved(), Legate(autoload=autoload) as app:
        try:
            yield app
        except KeyboardInterrupt:
            app.jobs.leave()
            raise
        if running := app.jobs.count:
            jobs = count(running, "background job")
            err.hint(f"Waiting for {jobs}. After Ctrl-C, a job can be resumed.")


@contextmanager
def open_backend() -> Iterator["Backend"]:
    """Connect to the server that `--server` names, or else open the local application."""
    if target.url is None:
        with open_app() as app:
            yield app
    else:
        from legate.cli.remote.app import RemoteApp

        with closing(RemoteApp(target.url, target.token)) as remote:
            yield remote


def session_named(app: "Backend", session_id: str) -> "SessionRow | None":
    """The session with exactly this id, if there is one."""
    from legate.application.results import ExactId

    with suppress(NotFoundError):
        return app.sessions.get(ExactId(session_id))
    return None
