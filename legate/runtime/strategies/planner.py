"""The protocol for a strategy of one's own."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from legate.domain.messages import Message, ToolSpec
from legate.domain.session.state import State
from legate.domain.tool_plan import Plan
from legate.domain.values import Json


@dataclass(frozen=True)
class PlanContext:
    """What a planner knows.

    `messages` is the conversation so far, with this run's calls and results. `results` are those
    of the last plan's successful steps, and `error` says why that plan failed or was refused.
    """

    input: str
    instruction: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec]
    state: State
    results: Sequence[Json]
    error: str | None
    _ask: Callable[[str, dict[str, Json] | None], Awaitable[str]] = field(repr=False)

    async def ask_model(self, prompt: str, output_schema: dict[str, Json] | None = None) -> str:
        """The agent's model's reply to the conversation and `prompt`. The call is recorded."""
        return await self._ask(prompt, output_schema)


@runtime_checkable
class Planner(Protocol):
    """Makes plans in the model's place. Plans are recorded, so a replay does not need it."""

    def plan(self, context: PlanContext) -> Plan | Awaitable[Plan]:
        """The next plan. Called again after a failed step, and after a plan with `more`."""
        ...
