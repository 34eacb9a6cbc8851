"""Templates and conditions, in Jinja2's sandbox.

Nothing here bounds time or memory. Evaluate through `runtime.templates`, which does.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import ChainableUndefined, TemplateSyntaxError, Undefined, nodes
from jinja2.exceptions import SecurityError, TemplateRuntimeError, UndefinedError
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from legate.domain.values import MAX_BYTES, Json, as_text, canonical

Variables = Mapping[str, Any]

SYNTAX_ERRORS = (TemplateSyntaxError, SyntaxError, ValueError, RecursionError)
LITERAL_BRACES = "to write braces literally, put them in {% raw %}…{% endraw %}"
_ONE_EXPRESSION = re.compile(r"\{\{[-+]?(.*?)-?}}", re.S)


class _Missing(ChainableUndefined):
    """An undefined value: false, empty and equal to nothing. Printing it is an error."""

    __str__ = Undefined._fail_with_undefined_error
    __hash__ = Undefined.__hash__

    def __eq__(self, other: object) -> bool:
        return False


class _Method(_Missing):
    """A mapping's method, such as `order.items`. It counts as undefined unless it is called."""

    __slots__ = ("method",)
    method: Any


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up a key before an attribute, so that `order.items` can be the key `items`."""
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)
        # Jinja would name a `View` by its class. Its path is private so that no template reads it.
        if isinstance(found, Undefined) and isinstance(obj, Mapping) and hasattr(obj, "_path"):
            name = ".".join(map(str, obj._path))
            return self.undefined(f"{name!r} has no attribute {argument!r}")
        if isinstance(obj, Mapping) and callable(found) and not isinstance(found, Undefined):
            method, found = found, _Method(obj=obj, name=argument)
            found.method = method
        return found

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super().call(
            context, obj.method if isinstance(obj, _Method) else obj, *args, **kwargs
        )

    def unsafe_undefined(self, obj: Any, attribute: str) -> Undefined:
        raise SecurityError(f"{attribute!r} may not be used")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" or not all(isinstance(n, int | float) for n in (left, right)):
            raise SecurityError("only numbers may be multiplied, and there are no powers")
        return left * right


def _shown(value: Any) -> str:
    return str(value) if isinstance(value, Undefined) else as_text(canonical(value))


# Comments are off, since `{#` is common in instructions that are about something else.
sandbox = _Sandbox(
    undefined=_Missing,
    finalize=_shown,
    keep_trailing_newline=True,
    comment_start_string="\0{#",
    optimized=False,
)
sandbox.globals.clear()


class _Compiled(NamedTuple):
    function: Callable[[Variables], Any]
    names: frozenset[str]

    def run(self, variables: Variables) -> Any:
        """Evaluate with only the variables that it names, since each may have to be fetched."""
        return self.function({name: variables[name] for name in self.names if name in variables})


def parse(text: str, is_expression: bool) -> nodes.Node:
    if is_expression:
        return Parser(sandbox, text, state="variable").parse_expression()
    return sandbox.parse(text)


def walk(tree: nodes.Node) -> list[nodes.Node]:
    return [tree, *tree.find_all(nodes.Node)]


@lru_cache(256)
def _compile(text: str, is_expression: bool) -> _Compiled:
    tree = parse(text, is_expression)
    names = frozenset(node.name for node in walk(tree) if isinstance(node, nodes.Name))
    if is_expression:
        return _Compiled(sandbox.compile_expression(text, undefined_to_none=False), names)
    return _Compiled(sandbox.from_string(tree).generate, names)  # type: ignore[arg-type]


def holds(condition: str, variables: Variables) -> bool:
    return bool(_compile(condition, True).run(variables))


def render(text: str, variables: Variables) -> str:
    pieces, size = [], 0
    with _explaining_braces():
        for piece in _compile(text, False).run(variables):
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_BYTES:
                raise SecurityError("its text is larger than 16 MB")
    return "".join(pieces)


@contextmanager
def _explaining_braces() -> Iterator[None]:
    """Name the escape in the errors that text gives when it was not meant as a template."""
    try:
        yield
    except UndefinedError as error:
        raise UndefinedError(f"{error}; {LITERAL_BRACES}") from None
    except TemplateSyntaxError as error:
        raise TemplateRuntimeError(f"broken template: {error.message}; {LITERAL_BRACES}") from None


def fill(value: Json, variables: Variables) -> Json:
    """Render each text in a value. A text that is one `{{ expression }}` keeps its type."""
    return canonical(_filled(value, variables), "its value")


def _filled(value: Json, variables: Variables) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if expression := _sole_expression(value):
        with _explaining_braces():
            whole = expression.run(variables)
            return str(whole) if isinstance(whole, Undefined) else whole
    return render(value, variables)


def _sole_expression(text: str) -> _Compiled | None:
    try:
        return _compile(one[1], True) if (one := _ONE_EXPRESSION.fullmatch(text)) else None
    except SYNTAX_ERRORS:
        return None
