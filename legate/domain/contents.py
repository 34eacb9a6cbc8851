"""What a session stores once: the making of its runs, and the fixed part of its requests."""

from functools import cached_property
from typing import Any, Self

from legate.domain.definition import Definition, Hook
from legate.domain.messages import Message, ToolSpec
from legate.domain.values import Count, Frozen, Json, digest


class Content(Frozen):
    """Something that a session stores once, and then cites by digest."""

    @cached_property
    def value(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)

    @cached_property
    def digest(self) -> str:
        return digest(self.value)

    def but(self, **changed: Any) -> Self:
        """Unlike `model_copy`, this leaves behind what was worked out for the original."""
        return type(self)(
            **{name: getattr(self, name) for name in type(self).model_fields} | changed
        )


class Blueprint(Content):
    """What a run is made of: with the run's outcomes, all that a replay needs.

    The `team` has every other agent that the run can come to, each with its saved `version`.
    An agent that calls no model has none. With a `host`, such as "plan 3fa9c2d1", the agent is as
    that one has adapted it, and only that one has its tools.
    """

    definition: Definition
    model: str
    native_tools: bool
    tools: tuple[ToolSpec, ...] = ()
    prompts: dict[str, Json] = {}
    planner: str | None = None
    typed_output: bool = False
    callbacks: tuple[Hook, ...] = ()
    version: Count = 0
    team: tuple["Blueprint", ...] = ()
    host: str | None = None

    @cached_property
    def members(self) -> dict[str, "Blueprint"]:
        return {member.definition.name: member for member in (*self.team, self)}

    @cached_property
    def frames(self) -> dict[str, "Frame"]:
        """Where the runtime keeps the frames that it has made of this blueprint."""
        return {}


class Frame(Content):
    """A model request without its conversation. `examples` are messages that precede it."""

    model: str
    system: str = ""
    examples: tuple[Message, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    output_schema: dict[str, Json] | None = None
    temperature: float | None = None
