"""The agents that are measured, and one checked turn of each, as docs/performance.md has them."""

import asyncio
import re
from collections.abc import Callable

from legate import Agent, Legate, Reply, Request, ToolCall, Usage, tool
from legate.testing import FunctionModel

CALLS_A_TURN = 3
MESSAGES_A_TURN = 8

_FILLER = "lorem ipsum " * 17
_PROGRESS = re.compile(r"total=(\d+) step=(\d+)")
_USAGE = Usage(input_tokens=1, output_tokens=1)


def padded(facts: str, size: int) -> str:
    return f"{facts} | {_FILLER}"[: size - 1] + "."


def question(turn: int) -> str:
    return padded(f"total={10 * turn} step=0", 100)


def answer(turn: int) -> str:
    """Only a model that got every result and the whole history comes to this."""
    return padded(f"answer={10 * turn + 6} seen={MESSAGES_A_TURN * turn + 7}", 200)


class Adder:
    """A model that has 1, 2 and 3 added to the user's total, a call at a time, and then answers."""

    name = "bench/adder"
    native_tools = True
    delay_s = 0.0

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        if self.delay_s:
            await asyncio.sleep(self.delay_s)
        progress = _PROGRESS.match(request.messages[-1].text)
        assert progress, request.messages[-1].text
        total, step = map(int, progress.groups())
        if step == CALLS_A_TURN:
            text = padded(f"answer={total} seen={len(request.messages)}", 200)
            return Reply(text=text, usage=_USAGE)
        call = ToolCall(name="add", arguments={"a": total, "b": step + 1}, id=f"call_{total}")
        return Reply(calls=(call,), usage=_USAGE)


class Workload:
    def __init__(self, app: Legate) -> None:
        @tool(effect="write")
        async def add(a: int, b: int) -> str:
            """Add two integers."""
            self._additions += 1
            return padded(f"total={a + b} step={b}", 200)

        self.app = app
        self.model = Adder()
        self.agent = Agent(
            "bench",
            instruction="Use the add tool to answer.",
            tools=[add],
            model=self.model,
            planning_strategy="react",
            app=app,
        )
        self.turns = 0
        self._additions = 0

    async def play(self, session_id: str, turn: int) -> None:
        """Run a session's turn, counted from 0."""
        result = await self.agent.ask_async(question(turn), session_id=session_id)
        assert result.answer == answer(turn), result
        self.turns += 1

    def check_additions(self) -> None:
        assert self._additions == CALLS_A_TURN * self.turns, "a call was skipped or repeated"


class Panel:
    """A parallel agent whose children each make one call of a model that takes 200 ms."""

    def __init__(self, app: Legate, children: int) -> None:
        async def vote(request: Request) -> str:
            await asyncio.sleep(0.2)
            return "Aye."

        members = [Agent(f"member_{number}", app=app) for number in range(children)]
        self.agent = Agent(
            f"panel_of_{children}",
            type="parallel",
            sub_agents=members,
            model=FunctionModel(vote),
            app=app,
        )
        self._children = children

    async def play(self) -> None:
        """Run the first turn of a new session."""
        result = await self.agent.ask_async("All in favour?")
        assert result.success, result
        assert result.answer.count("Aye.") == self._children, result
