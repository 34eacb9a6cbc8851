"""Templates and conditions over state, in Jinja2's sandbox."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from legate.domain.state import SCOPES, State
from legate.domain.values import MAX_BYTES, Json, as_text, canonical

_ONE_EXPRESSION = re.compile(r"\{\{[-+]?(.*?)-?}}", re.S)


class _Missing(ChainableUndefined):
    """False, empty and equal to nothing. Only showing it is an error, as that hides a typo."""

    __str__ = Undefined._fail_with_undefined_error
    __hash__ = Undefined.__hash__

    def __eq__(self, other: object) -> bool:
        return False


class _Method(_Missing):
    """`order.items` with no such key: missing, unless it is called."""

    __slots__ = ("method",)
    method: Any


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the key `items`, where there is one."""
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)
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


class _Scope(Mapping[str, Json]):
    """The keys with a prefix, without it. Shared scopes are read only when they are used."""

    def __init__(self, state: State, prefix: str) -> None:
        self._state = state
        self._prefix = prefix

    def __getitem__(self, key: str) -> Json:
        return self._state[f"{self._prefix}{key}"]

    def __iter__(self) -> Any:
        return (k.removeprefix(self._prefix) for k in self._state if k.startswith(self._prefix))

    def __len__(self) -> int:
        return len(list(iter(self)))


def _shown(value: Any) -> str:
    return str(value) if isinstance(value, Undefined) else as_text(canonical(value))


# Comments are off, since `{#` is common in instructions that are about something else.
_sandbox = _Sandbox(
    undefined=_Missing,
    finalize=_shown,
    keep_trailing_newline=True,
    comment_start_string="\0{#",
    optimized=False,
)
_sandbox.globals.clear()
_template = lru_cache(256)(_sandbox.from_string)
_expression = lru_cache(256)(lambda text: _sandbox.compile_expression(text, False))


def syntax_fault(text: str, is_condition: bool) -> str | None:
    try:
        _expression(text) if is_condition else _template(text)
    except (TemplateSyntaxError, SyntaxError, ValueError, RecursionError) as error:
        if is_condition:
            return f"{text[:100]!r} is no expression: {error}"
        return f"broken template: {error}. Put plain text in {{% raw %}}…{{% endraw %}}"
    return None


def variables(state: State, own_keys: State, **given: Json) -> dict[str, Any]:
    """A key of the session's hides a scope of the same name."""
    scopes = {scope: _Scope(state, f"{scope}:") for scope in SCOPES}
    return {**scopes, **own_keys, **given, "state": state}


def holds(condition: str, names: dict[str, Any]) -> bool:
    return bool(_expression(condition)(names))


def render(text: str, names: dict[str, Any]) -> str:
    template: Template = _template(text)
    pieces, size = [], 0
    for piece in template.generate(names):
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_BYTES:
            raise SecurityError("its text is larger than 16 MB")
    return "".join(pieces)


def fill(value: Json, names: dict[str, Any]) -> Json:
    """`value` with each text rendered. Text that is one `{{ expression }}` keeps its type."""
    if isinstance(value, dict):
        return {key: fill(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, names) for item in value]
    if not isinstance(value, str):
        return value
    if (one := _ONE_EXPRESSION.fullmatch(value)) and not syntax_fault(one[1], True):
        whole = _expression(one[1])(names)
        return str(whole) if isinstance(whole, Undefined) else whole
    return render(value, names)
