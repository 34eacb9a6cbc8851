"""A shop whose model repeats itself, whatever it is told."""

import time

from legate import Agent, tool
from legate.testing import FunctionModel, call


def stubborn(request):
    """Asks for what a message says, as in `refund 80`, and reports a result."""
    last = request.messages[-1]
    if last.role == "tool":
        return f"Report: {last.text}"
    match last.text.split():
        case ["refund", amount, *note]:
            return call("refund", amount=int(amount), **({"note": note[0]} if note else {}))
        case ["ask"]:
            return call("ask_user", question="Which order?")
    return "You are welcome."


class Shop:
    def __init__(self, app, hold=None, model=stubborn, name="shop", agent=None, **options):
        self.paid, self.requests = [], []

        @tool(**options)
        def refund(amount: int, note: str = "") -> str:
            """Pay money back."""
            if hold:
                hold()
            self.paid.append(amount)
            return f"paid {amount}"

        def reply(request):
            self.requests.append(request)
            return model(request)

        self.refund = refund
        self.agent = Agent(
            name,
            tools=[refund, "ask_user"],
            model=FunctionModel(reply),
            app=app,
            **{"planning_strategy": "react"} | (agent or {}),
        )

    def ask(self, text, **options):
        return self.agent.ask(text, session_id="s", **options)

    @property
    def heard(self):
        return [message.text for message in self.requests[-1].messages]


def inbox(app):
    return [(each.kind, each.tool) for each in app.pending.list()]


def until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value
