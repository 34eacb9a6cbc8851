"""A server for the quick tests. Its agents do what the last message says."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from legate import Agent, Legate, ModelError, Reply, Usage, tool
from legate.api import create_app
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, served
from tests.kit import add, assert_sound

USAGE = Usage(input_tokens=7, output_tokens=3, cached_tokens=2)
GATE = threading.Event()


@tool(approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


@tool
def lose() -> str:
    """Make a write whose reply is lost."""
    raise TimeoutError


@tool(effect="read")
async def wait() -> str:
    """Wait until the test opens the gate."""
    while not GATE.is_set():
        await asyncio.sleep(0.01)
    return "waited"


def obey(request):
    last = request.messages[-1]
    if last.role == "tool":
        return Reply(text=f"Got {last.text}", usage=USAGE)
    match last.text.split()[0]:
        case "add":
            return Reply(text="Let me see.", calls=(call("add", a=2, b=3),), usage=USAGE)
        case "pay" | "lose" | "wait" as name:
            return call(name)
        case "ask":
            return call("ask_user", question="Which colour?")
        case "break":
            return ModelError("the model broke")
        case "cut":
            return Reply(text="Half an", truncated=True)
    heard = (message.text for message in request.messages if message.role == "user")
    return Reply(text=f"Heard {' | '.join(heard)}", usage=USAGE)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Legate(home=tmp_path_factory.mktemp("protocols"), api_token=TOKEN) as app:
        options = {"planning_strategy": "react", "app": app}
        tools = [add, pay, lose, wait, "ask_user"]
        agents = [
            Agent("clerk", description="Obeys.", model=FunctionModel(obey), tools=tools, **options),
            Agent("shop/till", model=FunctionModel(obey), **options),
            Agent("counter", model=FunctionModel(lambda _: "[1]"), output_type=list[int], app=app),
        ]
        agents[0].ask("so that there is always a session to replay")
        app.agents.save("resting")
        app.agents.stop("resting")
        tokens = {role: app.tokens.create(role, role).token for role in ("auditor", "operator")}
        with served(create_app(app)) as http:
            url = str(http.base_url).rstrip("/")
            yield SimpleNamespace(app=app, http=http, url=url, agents=agents, **tokens)
        assert_sound(app)


@pytest.fixture
def gate():
    GATE.clear()
    yield GATE
    GATE.set()


@pytest.fixture
def no_run(world):
    def runs():
        return sum(row.runs + row.queued + 1 for row in world.app.sessions.list())

    before = runs()
    yield
    assert runs() == before
