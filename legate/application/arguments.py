"""Checking the arguments of public methods against their annotations."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from legate.domain.errors import ConfigurationError

C = TypeVar("C", bound=type)


def type_checked(cls: C) -> C:
    """Make a class's public methods refuse an argument of the wrong type, by its name.

    Only the outer type is checked. Unchecked, SQLite would compare text with a time and answer.
    """
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("_"):
            setattr(cls, name, _checked(method))
    return cls


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(*args: Any, **kwargs: Any) -> Any:
        signature, kinds = _expected(method)
        for name, given in signature.bind(*args, **kwargs).arguments.items():
            many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            for value in given if many else [given]:
                if name in kinds and not isinstance(value, kinds[name]):
                    wanted = " or ".join(k.__name__ for k in kinds[name] if k is not NoneType)
                    raise ConfigurationError(
                        f"{'each of ' * many}{name} must be {wanted}, not {type(value).__name__}"
                    )
        return method(*args, **kwargs)

    return checked


@cache
def _expected(method: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, tuple[type, ...]]]:
    signature, hints = inspect.signature(method), get_type_hints(method)
    return signature, {
        name: tuple(dict.fromkeys(_classes(hints[name])))
        for name, parameter in signature.parameters.items()
        if name in hints and parameter.kind is not parameter.VAR_KEYWORD
    }


def _classes(hint: Any) -> Iterator[type]:
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType):
        for each in get_args(hint):
            yield from _classes(each)
    elif origin is Literal:
        yield from map(type, get_args(hint))
    else:
        yield object if origin is Any or getattr(origin, "_is_protocol", False) else origin
