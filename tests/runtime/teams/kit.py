"""Agents for teams, whose models work from the request alone, so that they survive a resume."""

import asyncio

from legate.testing import FunctionModel, call
from tests.kit import WatchedAgent


def says(name, answer=None, delay=0, **options):
    """An agent that answers `answer`, or what `answer(request)` gives. It keeps its `requests`."""
    requests = []

    async def reply(request):
        requests.append(request)
        await asyncio.sleep(delay() if callable(delay) else delay)
        given = f"{name} done" if answer is None else answer
        return given(request) if callable(given) else given

    options.setdefault("planning_strategy", "react")
    agent = WatchedAgent(name, model=FunctionModel(reply), **options)
    agent.requests = requests
    return agent


def calling(tool, /, **arguments):
    """Replies with one call, and then with its result."""

    def reply(request):
        results = results_in(request)
        return results[-1] if results else call(tool, **arguments)

    return reply


def results_in(request):
    """Those of the latest turn. The plan strategy shows a model its results as messages too."""
    turn = request.messages[::-1]
    latest = next(n for n, message in enumerate(turn) if message.role == "user")
    return [message.text for message in turn[:latest][::-1] if message.role == "tool"]


def asked(agent, number=-1):
    return [m.text for m in agent.requests[number].messages if m.role == "user"][-1]
