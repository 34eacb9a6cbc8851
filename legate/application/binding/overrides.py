"""What tests have put in place of agents' parts. It holds for every thread of the process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from legate.application.definitions.spec import AgentSpec
from legate.models.base import Model
from legate.tools.deps import Factory
from legate.tools.tool import Tool


@dataclass(frozen=True, eq=False)
class Override:
    """Other parts for one agent. None keeps its own."""

    spec: AgentSpec
    model: str | Model | None
    tools: Mapping[str, Tool | None] | None
    """By name, with None for a built-in or a project's tool."""
    deps: Factory | None

    def covers(self, spec: AgentSpec) -> bool:
        """True for the same `Agent` object or, of one from a file or the store, the same name."""
        return (spec.name, spec.instance) == (self.spec.name, self.spec.instance)

    def applied(self, spec: AgentSpec) -> AgentSpec:
        keys: dict[str, object] = {}
        if model := self.model:
            keys |= {"model": model if isinstance(model, str) else model.name}
            keys |= {"fallback_models": ()}  # A script that fails must not reach a real provider.
            spec = replace(spec, model=None if isinstance(model, str) else model, fallbacks={})
            spec = replace(spec, model_owner=None)
        if self.tools is not None:
            keys["tools"] = tuple(self.tools)
            spec = replace(spec, tools={name: each for name, each in self.tools.items() if each})
        if self.deps:
            keys["deps"] = None
            spec = replace(spec, deps=self.deps)
        return replace(spec, definition=spec.definition.model_copy(update=keys))


_in_force: list[Override] = []


@contextmanager
def overriding(override: Override) -> Iterator[None]:
    _in_force.append(override)
    try:
        yield
    finally:
        _in_force.remove(override)


def has_overrides() -> bool:
    """True if any override is in force in this process."""
    return bool(_in_force)


def overrides_of(*specs: AgentSpec) -> list[Override]:
    """Those in force for any of these agents, oldest first."""
    return [each for each in _in_force.copy() if any(map(each.covers, specs))]


def overridden(spec: AgentSpec) -> AgentSpec:
    """A member of a team as it runs now."""
    if spec.model_owner and overrides_of(spec.model_owner):
        spec = replace(spec, model_owner=overridden(spec.model_owner))
    for override in overrides_of(spec):
        spec = override.applied(spec)
    return spec


def overriding_model(spec: AgentSpec) -> str | Model | None:
    """The model that an override gives a member, or the agent whose model it uses."""
    overrides = overrides_of(spec.model_owner or spec)
    return next((each.model for each in reversed(overrides) if each.model), None)
