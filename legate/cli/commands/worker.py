"""`legate worker`."""

from pathlib import Path

from legate.cli.app import open_app
from legate.cli.render.terminal import err, fail, out


def worker() -> None:
    """Run the sessions that servers accept, until Ctrl-C. It needs PostgreSQL."""
    import asyncio

    with open_app() as app:
        settings = app.config
        if isinstance(settings.database, Path):
            fail("workers need LEGATE_DATABASE_URL=postgresql://…; on SQLite `web start` does this")
        agents = [row.name for row in app.agents.list()]
        if not settings.project:
            err.warn("This folder is no project, so no agent or tool is loaded.")
        from legate.application.server.worker import work

        def announce() -> None:
            if out.as_json:
                facts = {"store": str(settings.database), "app_name": settings.app_name}
                out.json(facts | {"agents": agents}, indent=None)
            else:
                out.line(f"Working for {settings.app_name} on {settings.database}")

        try:
            asyncio.run(work(app.make_service("worker"), announce))
        finally:
            app.jobs.leave()
