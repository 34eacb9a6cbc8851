"""Tools, from a function, a JSON Schema or a subclass."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, partial, partialmethod
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Effect, Kind, ToolSpec
from legate.domain.validation import unknown
from legate.domain.values import Json, canonical
from legate.tools.callables import (
    WRAP_IT,
    Unusable,
    class_docstring,
    description_of,
    interface_of,
    name_of,
)
from legate.tools.parameters import SchemaParameters, SignatureParameters

Parameters = SignatureParameters | SchemaParameters
Approval = bool | Callable[..., object]

P = ParamSpec("P")
R = TypeVar("R")
F_co = TypeVar("F_co", covariant=True)

_MAX_NAME_CHARS = 256
# Where other frameworks' tools keep their function, and what else tells one from a user's object.
_FUNCTION_ATTRIBUTES = ("func", "coroutine", "fn", "function", "forward")
_FOREIGN_ATTRIBUTES = ("args_schema", "params_json_schema", "function_schema", "inputs", "metadata")


class Options(TypedDict, total=False):
    effect: Effect
    timeout: float | None
    approval: Approval
    approval_timeout: float | None
    approvers: int | None
    background: bool
    credentials: Sequence[str]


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
    approval: Approval = False
    approval_timeout: float | None = None
    approvers: int | None = None
    background: bool = False
    credentials: Sequence[str] = ()
    run: Callable[..., Any]
    _kind: Kind = "plain"
    _reads: dict[str, list[Json]] = {}
    _restartable = False
    _unmasks = False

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
        **options: Unpack[Options],
    ) -> Tool:
        """A tool whose `handler` gets the checked arguments as a dict, no defaults filled in."""
        schema = SchemaParameters(name, parameters, handler)
        return _make(handler, name, description, options, _parameters=schema)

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
        for option in ("timeout", "approval_timeout"):
            seconds = getattr(self, option)
            if not (seconds is None or (isinstance(seconds, int | float) and 0 < seconds <= 1e9)):
                raise ConfigurationError(f"tool {name!r}: {option} is a positive number of seconds")
        if not (isinstance(self.approval, bool) or callable(self.approval)):
            raise ConfigurationError(f"tool {name!r}: approval is True, False or a function")
        if not (self.approvers is None or (type(self.approvers) is int and self.approvers > 0)):
            raise ConfigurationError(f"tool {name!r}: approvers is a whole number from 1")
        if isinstance(self.credentials, str):
            raise ConfigurationError(f"tool {name!r}: credentials is a list of names")
        documented = class_docstring(type(self)) if type(self) is not Tool else ""
        return ToolSpec(
            name=name,
            description=canonical(self.description or documented),
            parameters=self._parameters.schema,
            effect=self.effect,
            kind="job" if self.background else self._kind,
            reads=self._reads,
        )


if TYPE_CHECKING:

    class FunctionTool(Tool, Generic[F_co]):
        """A `Tool` to a type checker, which knows the signature of its function.

        Were it generic in the parameters, mypy would take a list of two tools for one of objects.
        """

        def __call__(
            self: FunctionTool[Callable[P, R]], *args: P.args, **kwargs: P.kwargs
        ) -> R: ...


def spec_of(tool: Tool) -> ToolSpec:
    return tool._spec


def runtime_tool(kind: Kind, function: Callable[..., Any]) -> Tool:
    """Make a tool that the runtime itself carries out. The function only describes it."""
    description = inspect.getdoc(function) or ""
    return _make(function, function.__name__, description, {"effect": "read"}, _kind=kind)


def restartable(made: Tool, **reads: list[Json]) -> Tool:
    """Mark a tool as safe to run again after a consent: it does nothing without its credentials.

    With `reads`, a call is a read when each of these arguments has one of the values listed.
    """
    made._restartable, made._reads = True, reads
    vars(made).pop("_spec", None)
    return made


def unmasking(made: Tool) -> Tool:
    """Mark a tool that may be given masked text: it puts the real values back, or refuses."""
    made._unmasks = True
    return made


def unmasks(tool: Tool) -> bool:
    return tool._unmasks


def variant(tool: Tool, **changed: Any) -> Tool:
    """Copy a tool with some attributes changed. Models see the same name and schema."""
    made = Tool()
    shared = (*Options.__annotations__, "name", "run", "_parameters", "_spec", "_restartable")
    vars(made).update({name: getattr(tool, name) for name in shared} | changed)
    return made


def is_restartable(tool: Tool) -> bool:
    return tool._restartable


def reads_state(tool: Tool) -> bool:
    """True if the tool takes the context, and is none of ours that uses it only to connect."""
    return bool(tool._parameters.contexts) and not tool._restartable


def parameters_of(tool: Tool) -> Parameters:
    return tool._parameters


@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = None, **options: Unpack[Options]
) -> FunctionTool[Callable[P, R]]: ...
@overload
def tool(
    *, name: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], FunctionTool[Callable[P, R]]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a tool of a function, sync or async. Its docstring and types tell the model of it.

    `effect` says whether a call is safe to repeat: `read` and `idempotent` are, `write` is not.
    With `approval`, True or a rule on the arguments, a call waits for a person. With
    `background`, a call starts a job and gives its id at once. `credentials` are made ready, with
    any consent that they need, before it runs.

    With `approvers`, that many different people must approve, none of them the run's own user.

    A method, a callable object or a `functools.partial` will do too. What a partial binds is
    fixed, and hidden from the model and the log.
    """

    def decorate(function: Callable[..., Any]) -> Tool:
        if fault := _not_a_function(function):
            raise ConfigurationError(f"@tool takes a function, not {fault}")
        return _make(function, name or name_of(function), description_of(function), options)

    return decorate if function is None else decorate(function)


def _not_a_function(given: object) -> str | None:
    """Say what was given instead of a function, and the cure. Its repr might show a secret."""
    if isinstance(given, partial):
        return _not_a_function(given.func)
    if isinstance(given, str):
        return f"{given!r}; is `name=` missing?"
    if isinstance(given, Tool):
        return f"the tool {given.name!r}; give its `.run`, and its options again"
    if isinstance(given, classmethod | partialmethod | property):
        return f"a {type(given).__name__}; take the method from its class or an instance"
    what = f"an object of type {type(given).__name__}"
    if any(hasattr(given, name) for name in _FOREIGN_ATTRIBUTES) and _takes_anything(given):
        held = [name for name in _FUNCTION_ATTRIBUTES if callable(getattr(given, name, None))]
        cure = f"give its `.{held[0]}`" if held else WRAP_IT
        return f"{what}; if it is another framework's tool, {cure}, or use Tool.from_schema"
    return None if callable(given) else f"{what}; give one of its methods, or {WRAP_IT}"


def _takes_anything(given: object) -> bool:
    """True unless the object is a callable with parameters of its own."""
    try:
        return not callable(given) or interface_of(given).has(inspect.Parameter.VAR_POSITIONAL)
    except Unusable:
        return False


def _make(
    run: Callable[..., Any], name: str, description: str, options: Options, **private: Any
) -> Tool:
    known = Options.__annotations__
    if surplus := options.keys() - known.keys():
        raise ConfigurationError(f"tool {name!r}: {unknown('option', min(surplus), known)}")
    made = Tool()
    vars(made).update(options, run=run, name=name, description=description, **private)
    spec_of(made)  # Reports a mistake where the tool is defined.
    return made
