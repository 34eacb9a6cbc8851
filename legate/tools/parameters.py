"""A tool's parameters: their JSON Schema, and the check of arguments against it."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, get_origin

from pydantic import ValidationError

from legate.domain.errors import ConfigurationError, ToolArgumentError
from legate.domain.values import Json, canonical, explain, to_json
from legate.tools.annotations import alternatives, hint_of, is_context
from legate.tools.arguments_model import ArgumentsModel
from legate.tools.callables import Interface, Unusable, interface_of
from legate.tools.context import ToolContext
from legate.tools.leniency import converted, corrected

_MAX_FAULT_CHARS = 300


Bound = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and keyword arguments to call a tool's function with."""


class SignatureParameters:
    """The parameters of a Python function."""

    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        with _defining(tool):
            interface = interface_of(function)
            _check_parameters(interface)
            hinted = [(p, hint_of(p, interface)) for p in interface.parameters]
            self.contexts = [p.name for p, hint in hinted if is_context(hint)]
            if interface.is_cached:
                _check_hashable(hinted)
            self._model = ArgumentsModel(
                [(p, hint) for p, hint in hinted if p.name not in self.contexts], interface.fixed
            )
        self._fixed = interface.fixed
        self._positional = [p.name for p in interface.parameters if p.kind is p.POSITIONAL_ONLY]
        self.schema: dict[str, Json] = canonical(self._model.schema, f"the schema of tool {tool!r}")

    def bind(self, arguments: dict[str, Json], context: ToolContext | None) -> Bound:
        """Validate and convert a call's arguments, or raise ToolArgumentError."""
        named = self._checked(arguments, context)
        return tuple(named.pop(name) for name in self._positional), named

    def bind_rule(
        self,
        rule: Callable[..., Any],
        arguments: dict[str, Json],
        context: ToolContext | None = None,
    ) -> Bound:
        """Like `bind`, for an approval rule, which also sees what a partial has fixed."""
        names = {*self._model.names, *self._fixed}
        named = self._checked(arguments, None) | self._fixed
        return _for_rule(rule, named, names, context, self.contexts)

    def _checked(self, arguments: dict[str, Json], context: ToolContext | None) -> dict[str, Any]:
        if fixed := arguments.keys() & self._fixed.keys():
            raise ToolArgumentError(f"{min(fixed)}: Extra inputs are not permitted")
        try:
            named = self._model.validate(to_json(corrected(arguments, self.schema)))
        except ValidationError as error:
            raise ToolArgumentError(explain(error)) from None
        return named | dict.fromkeys(self.contexts, context)


class SchemaParameters:
    """Parameters given as a JSON Schema. The handler gets the arguments as one dict."""

    def __init__(self, tool: str, schema: dict[str, Json], handler: Callable[..., Any]) -> None:
        self._check = JsonSchema(schema, f"tool {tool!r}")
        self.schema = self._check.schema
        with _defining(tool):
            self.contexts = _contexts_of(handler)

    def bind(self, arguments: dict[str, Json], context: ToolContext | None) -> Bound:
        """Validate a call's arguments, or raise ToolArgumentError."""
        return (self._checked(arguments),), dict.fromkeys(self.contexts, context)

    def bind_rule(
        self,
        rule: Callable[..., Any],
        arguments: dict[str, Json],
        context: ToolContext | None = None,
    ) -> Bound:
        """Like `bind`, for an approval rule."""
        names = self.schema.get("properties", {})
        return _for_rule(rule, self._checked(arguments), names, context, self.contexts)

    def _checked(self, arguments: dict[str, Json]) -> dict[str, Json]:
        """Return a copy that fits the schema. An argument that already fits is never changed."""
        if faulty := self._check.keys_at_fault(arguments):
            meant = corrected({name: arguments[name] for name in faulty}, self.schema)
            meant = converted(meant, self.schema, self.schema)
            kept = [name for name in arguments if name in meant or name not in faulty]
            arguments = {name: meant.get(name, arguments[name]) for name in kept}
        if fault := self._check.fault(arguments):
            raise ToolArgumentError(fault)
        return copy.deepcopy(arguments)


class JsonSchema:
    def __init__(self, schema: dict[str, Json], where: str) -> None:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        self.schema: dict[str, Json] = canonical(schema, f"the schema of {where}")
        if not isinstance(self.schema, dict):
            raise ConfigurationError(f"{where}: a JSON Schema is an object")
        draft = validators.validator_for(self.schema, default=Draft202012Validator)
        try:
            draft.check_schema(self.schema)
        except SchemaError as error:
            raise ConfigurationError(
                f"{where}: not a JSON Schema, at {error.json_path}: {error.message}"
            ) from None
        # With an empty registry, no `$ref` is ever fetched from the network.
        self._validator = draft(self.schema, registry=Registry())

    def fault(self, value: Json) -> str:
        """Return why `value` does not match the schema, or an empty string."""
        return "; ".join(
            ": ".join(filter(None, [".".join(map(str, e.path)), e.message[-_MAX_FAULT_CHARS:]]))
            for e in islice(self._validator.iter_errors(value), 5)
        )

    def keys_at_fault(self, value: dict[str, Json]) -> set[str]:
        return {str(error.path[0]) for error in self._validator.iter_errors(value) if error.path}


@contextmanager
def _defining(tool: str) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise ConfigurationError(f"tool {tool!r}: {error}") from None


def _for_rule(
    rule: Callable[..., Any],
    named: dict[str, Any],
    known: Collection[str],
    context: ToolContext | None,
    aliases: Collection[str],
) -> Bound:
    """Give a rule the arguments that it names, if it names only known ones, or else one dict.

    The context goes to a parameter of that type, or one named `context` or as the tool's is.
    """
    parameters = inspect.signature(rule).parameters
    untyped = (name for name in ("context", *aliases) if name in parameters and name not in known)
    contexts = dict.fromkeys([*_typed_contexts(rule), *untyped], context)
    names = [name for name in parameters if name not in contexts]
    if all(name in known for name in names):
        return (), {name: named[name] for name in names if name in named} | contexts
    if next(iter(parameters)) in contexts:
        return (), {names[0]: named} | contexts
    return (named,), contexts


def _typed_contexts(function: Callable[..., Any]) -> list[str]:
    """Name the parameters that are annotated as the context. A built-in function has none."""
    contexts = []
    with suppress(Unusable):
        interface = interface_of(function)
        for parameter in interface.parameters:
            with suppress(Unusable):
                if is_context(hint_of(parameter, interface)):
                    contexts.append(parameter.name)
    return contexts


def _check_parameters(interface: Interface) -> None:
    for at, parameter in enumerate(interface.parameters):
        name = parameter.name
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise Unusable(
                f"the parameter {name!r} cannot be passed by name; take a list instead of "
                f"*{name}, or if a decorator made the function, use functools.wraps in it"
            )
        if at == 0 and name in ("self", "cls") and parameter.annotation is parameter.empty:
            raise Unusable(
                f"a model cannot give {name!r}; make the tool of an instance's method, "
                "as in tool(shop.refund), or call the method from a function"
            )


def _check_hashable(hinted: list[tuple[inspect.Parameter, Any]]) -> None:
    for parameter, hint in hinted:
        kinds = [get_origin(option) or option for option in alternatives(hint)]
        if is_context(hint) or any(kind.__hash__ is None for kind in kinds):
            raise Unusable(
                f"functools' cache cannot hash {parameter.name!r}; "
                "take a tuple, or cache a function that the tool calls"
            )


def _contexts_of(handler: Callable[..., Any]) -> list[str]:
    """Name the parameters that take the context. Raises if the rest cannot take one dict."""
    if not callable(handler):
        raise Unusable(f"the handler is a function, not a {type(handler).__name__}")
    try:
        interface = interface_of(handler)
    except Unusable:
        return []  # Only its contexts are sought, and a built-in function has none.
    contexts = _typed_contexts(handler)
    try:
        inspect.Signature(interface.parameters).bind({}, **dict.fromkeys(contexts))
    except TypeError:
        raise Unusable(
            "the handler takes the arguments as one dict, and then a ToolContext if it needs one"
        ) from None
    return contexts
