from legate import Agent
from legate.testing import FunctionModel, call
from tests.api.serving import eventually
from tests.kit import send


def reminder(app, seconds=0.2, name="a", **options):
    """It sleeps and then writes, and answers "Hello" at once."""

    def reply(request):
        last = request.messages[-1]
        if last.role == "user":
            return "Hi." if last.text == "Hello" else call("sleep", seconds=seconds)
        return call("send", to="ann") if "slept_until" in last.text else "Done."

    return Agent(name, model=FunctionModel(reply), tools=["sleep", send], app=app, **options)


def wake(app):
    """Wait until something is due, and wake it."""
    assert eventually(app.timers.due)
    return app.timers.wake()
