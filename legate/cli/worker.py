"""`legate worker`."""

from pathlib import Path

from legate.cli.common import AsJson, fail, open_app
from legate.cli.terminal import err, out


def worker(as_json: AsJson = False) -> None:
    """Run the sessions that servers accept, until Ctrl-C. It needs PostgreSQL."""
    import asyncio

    from legate.application.app import core_of, jobs_of

    with open_app() as app:
        settings = core_of(app).settings
        if isinstance(settings.database, Path):
            fail("workers need LEGATE_DATABASE_URL=postgresql://…; on SQLite `web start` does this")
        agents = [row.name for row in app.agents.list()]
        if not settings.project:
            err.line(("This folder is no project, so no agent or tool is loaded.", "warn"))
        from legate.application.workers.worker import work

        def announce() -> None:
            if as_json:
                facts = {"store": str(settings.database), "app_name": settings.app_name}
                out.json(facts | {"agents": agents}, indent=None)
            else:
                out.line(f"Working for {settings.app_name} on {settings.database}")

        try:
            asyncio.run(work(app, announce))
        finally:
            jobs_of(app).leave()
