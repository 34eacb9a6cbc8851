"""Evaluating a tool's annotations, and reading what they say."""

import builtins
import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from legate.tools.callables import Interface, Unusable
from legate.tools.context import ToolContext

# Often imported only under TYPE_CHECKING, and there is no doubt about what they mean.
_KNOWN = {"ToolContext": ToolContext, "legate": SimpleNamespace(ToolContext=ToolContext)}
_CONTEXT_OF = re.compile(r"""["']?(legate\.)?ToolContext\[.*\]["']?""")


def hint_of(parameter: inspect.Parameter, interface: Interface) -> Any:
    """Evaluate a parameter's annotation where it was written, or raise Unusable."""
    if parameter.annotation is parameter.empty:
        return Any
    if isinstance(parameter.annotation, str) and _CONTEXT_OF.fullmatch(parameter.annotation):
        return ToolContext  # The type of its `deps` is only for a type checker.
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, {}, _namespace(interface), include_extras=True)["hint"]
    except NameError as error:
        raise undefined(parameter, error) from None
    except (AttributeError, SyntaxError, TypeError):
        raise Unusable(
            f"the annotation of {parameter.name!r} is no type; "
            'to describe a parameter, write Annotated[str, "…"]'
        ) from None


def undefined(parameter: inspect.Parameter, error: NameError) -> Unusable:
    return Unusable(
        f"the type of {parameter.name!r} is needed at run time, but {error}; "
        "define or import it before the tool, outside `if TYPE_CHECKING:`"
    )


def alternatives(hint: Any) -> Iterator[Any]:
    """Yield the types that a hint allows, through unions, aliases and `Annotated`."""
    if get_origin(hint) is Annotated:
        yield from alternatives(get_args(hint)[0])
    elif get_origin(hint) in (Union, UnionType):
        for option in get_args(hint):
            yield from alternatives(option)
    elif type(hint).__name__ == "TypeAliasType" and get_origin(hint) is None:
        yield from alternatives(hint.__value__)
    else:
        yield hint


def is_context(hint: Any) -> bool:
    return any((get_origin(option) or option) is ToolContext for option in alternatives(hint))


def described_as(hint: Any) -> str | None:
    """Return the text of `Annotated[str, "text"]` or of a `Doc`, also in an optional type."""
    if get_origin(hint) in (Union, UnionType):
        return next(filter(None, map(described_as, get_args(hint))), None)
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    texts = [getattr(note, "documentation", note) for note in notes]
    return next((inspect.cleandoc(text) for text in texts[::-1] if isinstance(text, str)), None)


def _namespace(interface: Interface) -> dict[str, Any]:
    source = interface.source
    module = sys.modules.get(getattr(source, "__module__", None) or "")
    names = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    bases = interface.owner.__mro__[::-1] if interface.owner else ()
    nested = {n: v for base in bases for n, v in vars(base).items() if isinstance(v, type)}
    local = _enclosing_locals(source, names) | _closure(source)
    # A variable such as `date` or `list` is not what an annotation of that name means.
    outer = vars(builtins) | names
    local = {n: v for n, v in local.items() if isinstance(v, type) or n not in outer}
    return _KNOWN | nested | names | local


def _closure(source: Any) -> dict[str, Any]:
    found = {}
    if inspect.isfunction(source):
        for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is not assigned yet.
                found[name] = cell.cell_contents
    return found


def _enclosing_locals(source: Any, module_names: dict[str, Any]) -> dict[str, Any]:
    """Return the local names of the functions around a definition, if those are still running."""
    path, found = getattr(source, "__qualname__", ""), dict[str, Any]()
    frame = inspect.currentframe() if "<locals>" in path else None
    while frame:
        if frame.f_globals is module_names and path.startswith(f"{frame.f_code.co_qualname}."):
            found = dict(frame.f_locals) | found
        frame = frame.f_back
    return found
