"""Check the arguments of public methods."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from legate.domain.errors import ConfigurationError
from legate.formatting.text import is_content
from legate.store.verify import Checkpoint as Checkpoint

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
        _check(method, args, kwargs)
        return method(*args, **kwargs)

    @wraps(method)
    async def checked_async(*args: Any, **kwargs: Any) -> Any:
        _check(method, args, kwargs)
        return await method(*args, **kwargs)

    return checked_async if inspect.iscoroutinefunction(method) else checked


def _check(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    signature, kinds = _expected(method)
    for name, given in signature.bind(*args, **kwargs).arguments.items():
        many = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        for value in given if many else [given]:
            if name in kinds and not isinstance(value, kinds[name]):
                wanted = " or ".join(k.__name__ for k in kinds[name] if k is not NoneType)
                subject = f"each of {name}" if many else name
                raise ConfigurationError(f"{subject} must be {wanted}, not {type(value).__name__}")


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


_KEY = re.compile(r"[0-9a-f]{64}")


def read_public_key(given: str | os.PathLike[str] | None) -> str | None:
    """Take a public key as 64 hex digits, or as a file that holds them."""
    if given is None:
        return None
    text, fault = str(given), "holds no key"
    if not _KEY.fullmatch(text.strip().lower()):
        try:
            with Path(text).open(encoding="utf-8-sig") as file:
                text = file.read(1000)
        except UnicodeDecodeError:
            fault = "is not UTF-8 text"
        except (OSError, ValueError) as error:
            fault = f"cannot be read: {getattr(error, 'strerror', error)}"
    if not _KEY.fullmatch(key := text.strip().lower()):
        what = "this text is neither" if is_content(given) else f"the file {str(given)!r} {fault}"
        raise ConfigurationError(
            "a public key is the 64 hex digits that `legate audit public-key` prints, or a file "
            f"that holds them; {what}"
        )
    return key
