"""Tools, from a function, a JSON Schema or a subclass."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, get_args, overload

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Effect, ToolSpec
from legate.domain.values import Json, canonical
from legate.tools.parameters import Parameters, SchemaParameters, SignatureParameters

_MAX_NAME_CHARS = 256


class Tool:
    """Something that an agent can do.

    Use `@tool` or `Tool.from_schema`, or subclass for a tool that holds a resource: set `name`,
    write `run` with typed parameters, and open and close the resource in `activate` and
    `deactivate`. All three may be sync or async.
    """

    name: str = ""
    description: str = ""
    effect: Effect = "write"
    timeout: float | None = None
    run: Callable[..., Any]

    def activate(self) -> Any:
        """Called when the first agent that has this tool starts."""

    def deactivate(self) -> Any:
        """Called when the last agent that has this tool stops."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the function itself, unchecked and unrecorded."""
        return self.run(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name!r}>"

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: dict[str, Json],
        handler: Callable[..., Any],
        *,
        effect: Effect = "write",
        timeout: float | None = None,
    ) -> Tool:
        """A tool whose `handler` gets the checked arguments as a dict, no defaults filled in."""
        made = _make(handler, name, description, effect, timeout)
        made._parameters = SchemaParameters(name, parameters, handler)
        return _checked(made)

    @cached_property
    def _parameters(self) -> Parameters:
        if not hasattr(self, "run"):
            raise ConfigurationError(f"the tool {type(self).__name__} needs a method `run`")
        return SignatureParameters(self.name, self.run)

    @cached_property
    def _spec(self) -> ToolSpec:
        name = self.name
        if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_CHARS and name.isprintable()):
            raise ConfigurationError(
                f"a tool needs a name of 1 to {_MAX_NAME_CHARS} printable characters, not {name!r}"
            )
        if self.effect not in get_args(Effect):
            raise ConfigurationError(
                f"tool {name!r}: effect is 'read', 'idempotent' or 'write', not {self.effect!r}"
            )
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and self.timeout > 0
        ):
            raise ConfigurationError(f"tool {name!r}: timeout is a positive number of seconds")
        documented = type(self).__doc__ if type(self) is not Tool else None
        return ToolSpec(
            name=name,
            description=canonical(self.description or inspect.cleandoc(documented or "")),
            parameters=self._parameters.schema,
            effect=self.effect,
        )


def spec_of(tool: Tool) -> ToolSpec:
    return tool._spec


def parameters_of(tool: Tool) -> Parameters:
    return tool._parameters


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *, name: str | None = None, effect: Effect = "write", timeout: float | None = None
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    effect: Effect = "write",
    timeout: float | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function, sync or async. Its docstring and types tell the model of it.

    `effect` says whether a call is safe to repeat: `read` and `idempotent` are, `write` is not.
    """

    def decorate(function: Callable[..., Any]) -> Tool:
        if not callable(function):
            raise ConfigurationError(
                f"@tool takes a function, not {function!r}; is `name=` missing?"
            )
        given = name or getattr(function, "__name__", "")
        return _checked(_make(function, given, inspect.getdoc(function) or "", effect, timeout))

    return decorate if function is None else decorate(function)


def _make(
    run: Callable[..., Any], name: str, description: str, effect: Effect, timeout: float | None
) -> Tool:
    made = Tool()
    made.run, made.name, made.description = run, name, description
    made.effect, made.timeout = effect, timeout
    return made


def _checked(made: Tool) -> Tool:
    spec_of(made)
    return made
