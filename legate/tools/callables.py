"""What a callable is named, says of itself and takes, seen through partials and decorators."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass, replace
from functools import cache, partial, singledispatchmethod
from inspect import Parameter, Signature
from typing import Any

from pydantic import BaseModel

WRAP_IT = "wrap it in a function with typed parameters"

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_Cached = type(cache(len))


class Unusable(Exception):
    """Why something cannot be a tool, and the cure."""


@dataclass(frozen=True)
class Interface:
    """A callable as its caller sees it."""

    parameters: tuple[Parameter, ...]
    """Those that are left to give, with their annotations unevaluated."""
    source: Any
    """The function or class in which the annotations were written."""
    fixed: dict[str, Any] = field(default_factory=dict, repr=False)
    """The arguments that partials have bound, by name."""
    owner: type | None = None
    """The class of a method."""
    is_cached: bool = False

    def has(self, kind: object) -> bool:
        return any(parameter.kind is kind for parameter in self.parameters)


def name_of(function: Any) -> str:
    if isinstance(wrapped := getattr(function, "__wrapped__", None), partial):
        return name_of(wrapped)  # It had no name for `wraps` to copy.
    if isinstance(name := getattr(function, "__name__", None), str):
        return name
    return name_of(function.func) if isinstance(function, partial) else type(function).__name__


def description_of(function: Any) -> str:
    if isinstance(function, partial) and not vars(function).get("__doc__"):
        return description_of(function.func)
    if function.__doc__ is partial.__doc__ and hasattr(function, "__wrapped__"):
        return description_of(function.__wrapped__)
    if isinstance(function, type):
        return class_docstring(function)
    if inspect.isroutine(function) or function.__doc__ is not type(function).__doc__:
        return inspect.getdoc(function) or ""
    return class_docstring(type(function)) or inspect.cleandoc(function.__call__.__doc__ or "")


def class_docstring(kind: type) -> str:
    """Return a class's docstring, unless it is a dataclass's made-up one, which shows defaults."""
    text = kind.__doc__ or ""
    is_made_up = is_dataclass(kind) and text.startswith(f"{kind.__name__}(")
    return "" if is_made_up else inspect.cleandoc(text)


def interface_of(function: Any) -> Interface:
    """Describe a callable, or raise Unusable."""
    if isinstance(function, partial):
        return _of_partial(function)
    if inspect.ismethod(function):
        return _of_method(function)
    if isinstance(function, type):
        return _of_class(function)
    if isinstance(getattr(function, "__signature__", None), Signature):
        return Interface(_parameters(function), inspect.unwrap(function))
    if hasattr(function, "__wrapped__"):
        return _of_wrapper(function)
    if inspect.isfunction(type(function).__call__):
        return interface_of(function.__call__)
    return Interface(_parameters(function), function)


def _parameters(function: Callable[..., Any]) -> tuple[Parameter, ...]:
    try:
        return tuple(inspect.signature(function, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError):
        raise Unusable(f"Python does not know its parameters; {WRAP_IT}") from None


def _of_partial(function: partial[Any]) -> Interface:
    inner = interface_of(function.func)
    keywords = {name: None for name in function.keywords if name not in inner.fixed}
    try:
        Signature(inner.parameters).bind_partial(*function.args, **keywords)
    except TypeError as error:
        raise Unusable(f"the partial's arguments do not fit its function: {error}") from None
    leading = [parameter.name for parameter in inner.parameters if parameter.kind in _BY_POSITION]
    fixed = inner.fixed | dict(zip(leading, function.args, strict=False)) | function.keywords
    left = tuple(p for p in inner.parameters if p.name not in fixed or p.kind is p.VAR_KEYWORD)
    return replace(inner, parameters=left, fixed=fixed)


def _of_method(method: Any) -> Interface:
    inner, bound_to = interface_of(method.__func__), method.__self__
    takes_self = bool(inner.parameters) and inner.parameters[0].kind in _BY_POSITION
    owner = bound_to if isinstance(bound_to, type) else type(bound_to)
    return replace(inner, parameters=inner.parameters[takes_self:], owner=owner)


def _of_class(kind: Any) -> Interface:
    is_data = is_dataclass(kind) or hasattr(kind, "__attrs_attrs__")
    is_data = is_data or issubclass(kind, BaseModel | tuple | list | dict | str | int | float)
    if not is_data or any("__call__" in vars(base) for base in kind.__mro__):
        raise Unusable("calling a class only makes an instance; give an instance, or its method")
    is_own = inspect.isfunction(kind.__init__) and not issubclass(kind, BaseModel)
    return Interface(_parameters(kind), kind.__init__ if is_own else kind, owner=kind)


def _of_wrapper(wrapper: Any) -> Interface:
    """Describe the wrapped function, as far as its wrapper passes arguments on."""
    inner = interface_of(wrapper.__wrapped__)
    if isinstance(wrapper, _Cached):
        if _runs_later(wrapper.__wrapped__):
            raise Unusable(
                "functools' cache would keep a coroutine or a generator, which runs only once; "
                "cache a plain function that the tool calls"
            )
        return replace(inner, is_cached=True)
    register = getattr(wrapper, "register", None)
    if isinstance(getattr(register, "__self__", None), singledispatchmethod):
        raise Unusable(f"a singledispatchmethod does not show its parameters; {WRAP_IT}")
    if not inspect.isfunction(wrapper):
        return inner
    if hasattr(wrapper, "dispatch") and hasattr(wrapper, "registry"):  # From `singledispatch`.
        return _by_position(inner, 1)
    own = Interface(_parameters(wrapper), inner.source)
    if own.has(Parameter.VAR_KEYWORD):
        return inner
    if own.has(Parameter.VAR_POSITIONAL):
        return _by_position(inner, len(inner.parameters))
    named = {parameter.name for parameter in own.parameters if parameter.kind in _BY_NAME}
    return inner if named >= {parameter.name for parameter in inner.parameters} else own


def _by_position(interface: Interface, count: int) -> Interface:
    """Mark the first parameters as ones to pass by position."""
    parameters = [
        p.replace(kind=p.POSITIONAL_ONLY) if at < count and p.kind in _BY_POSITION else p
        for at, p in enumerate(interface.parameters)
    ]
    return replace(interface, parameters=tuple(parameters))


def _runs_later(function: Callable[..., Any]) -> bool:
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return any(test(function) for test in tests)
