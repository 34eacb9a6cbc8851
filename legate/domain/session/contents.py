"""What a session stores once: the making of its runs, and the fixed part of its requests."""

from functools import cached_property
from math import inf
from typing import Any, Self

from legate.domain.agent.definition import HOOKS, Definition, Hook
from legate.domain.limits import Prices
from legate.domain.messages import NO_SETTINGS, Message, ModelSettings, ToolSpec
from legate.domain.session.context import SkillCard, tokens_in, tokens_of
from legate.domain.values import Count, Frozen, Json, as_text, digest

_A_TOOL = 30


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


class Fallback(Frozen):
    """The parts of a blueprint that differ on one of its agent's `fallback_models`."""

    model: str
    native_tools: bool
    model_window: Count | None = None
    prompts: dict[str, Json] | None = None
    """None if they are those of the agent's own model."""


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
    skills: tuple[SkillCard, ...] = ()
    model_window: Count | None = None
    fallbacks: tuple[Fallback, ...] = ()
    has_deps: bool = False

    @property
    def window(self) -> int | None:
        """In tokens, if the agent or its model says."""
        return self.definition.context_window or self.model_window

    @cached_property
    def by_model(self) -> tuple["Blueprint", ...]:
        """This blueprint, and then the same on each of its fallbacks."""
        return self, *map(self._on, self.fallbacks)

    def _on(self, fallback: Fallback) -> "Blueprint":
        own = self.definition.on_model(self.model, fallback.model)
        if (own.context_window or 0) > (fallback.model_window or inf):
            own = own.model_copy(update={"context_window": None})
        parts = dict(fallback) | {"prompts": fallback.prompts or self.prompts}
        return self.but(definition=own, fallbacks=(), **parts)

    @cached_property
    def members(self) -> dict[str, "Blueprint"]:
        return {member.definition.name: member for member in (*self.team, self)}

    def prices_of(self, member: "Blueprint") -> Prices | None:
        """A member's own prices, or else those that another member gives for its model."""
        others = (each.definition for each in self.members.values())
        alike = (each.prices for each in others if each.model == member.model)
        return member.definition.prices or next(filter(None, alike), None)

    @cached_property
    def hooks(self) -> tuple[Hook, ...]:
        """The hooks at which any agent of the team has a callback."""
        return tuple(h for h in HOOKS if any(h in m.callbacks for m in self.members.values()))

    @cached_property
    def frames(self) -> dict[str, "Frame"]:
        """Where the runtime keeps the frames that it has made of this blueprint."""
        return {}


class Frame(Content):
    """A model request without its conversation. `examples` are messages that precede it.

    `sections` are the source and size of what skills and a summary have added to `system`.
    """

    model: str
    system: str = ""
    examples: tuple[Message, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    output_schema: dict[str, Json] | None = None
    temperature: float | None = None
    sections: tuple[tuple[str, Count], ...] = ()
    settings: ModelSettings = NO_SETTINGS

    @cached_property
    def tokens(self) -> int:
        tools = ([tool.name, tool.description, tool.parameters] for tool in self.tools)
        schemas = (as_text(each) for each in (*tools, self.output_schema) if each)
        framing = _A_TOOL * len(self.tools)
        return sum(map(tokens_in, (self.system, *schemas))) + tokens_of(self.examples) + framing
