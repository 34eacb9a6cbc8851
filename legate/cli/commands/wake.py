"""`legate wake`."""

from legate.cli.app import open_app
from legate.cli.render.terminal import fail, out
from legate.formatting.wording import count


def wake() -> None:
    """Go on with the sleeps, expired requests and schedules that are due, without a server."""
    with open_app() as app:
        before = {(each.name, each.due_at) for each in app.timers.due()}
        results = app.timers.wake()
        left = [each for each in app.timers.due() if (each.name, each.due_at) in before]
        if out.as_json:
            keys = "session_id", "run_id", "agent", "status"
            woken = [{key: getattr(each, key) for key in keys} for each in results]
            out.json({"woken": woken, "due": left})
            return
        for each in results:
            out.line(f"Session {each.session_id} of {each.agent}: {each.status}")
        if not (before or results):
            out.line("Nothing is due.")
    if left:
        fail(f"{count(len(left), 'timer')} could not go on here, such as {left[0].name!r}")
