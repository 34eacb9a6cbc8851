"""A tool's parameters: their JSON Schema, and the check of arguments against it."""

import copy
import inspect
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Annotated, Any, get_args

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from legate.domain.errors import ConfigurationError, ToolArgumentError
from legate.domain.schema_types import read_as, takes_only_text, types_of
from legate.domain.values import Json, canonical, explain, to_json
from legate.tools.context import ToolContext

_MAX_FAULT_CHARS = 300


Bound = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and keyword arguments to call a tool's function with."""


class Untitled(GenerateJsonSchema):
    """Generates a schema without titles, which repeat fields' names and cost tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class SignatureParameters:
    """The parameters of a Python function."""

    def __init__(self, tool: str, function: Callable[..., Any]) -> None:
        fields: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._contexts: list[str] = []
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        try:
            for name, parameter, hint in _signature(function):
                if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                    raise TypeError(f"the parameter {name!r} cannot be passed by name")
                if parameter.kind is parameter.VAR_KEYWORD:
                    config["extra"] = "allow"
                elif _is_context(hint):
                    self._contexts.append(name)
                else:
                    # By alias, as names such as `schema` or `_id` cannot be a model's fields.
                    field = f"parameter_{len(fields)}"
                    default = ... if parameter.default is parameter.empty else parameter.default
                    fields[field] = (Annotated[hint, Field(validation_alias=name)], default)
                    self._names[field] = name
            self._model = create_model("Arguments", __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=Untitled)
        except (TypeError, ValueError, NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0].partition(". Set `")[0]
            raise ConfigurationError(f"tool {tool!r}: {reason}") from None
        del schema["title"]
        self.schema: dict[str, Json] = canonical(schema, f"the schema of tool {tool!r}")
        self._types = {name: types_of(name, self.schema) for name in self._names.values()}
        self._required = self.schema.get("required", ())

    def bind(self, arguments: dict[str, Json], context: ToolContext | None) -> Bound:
        """Validate and convert a call's arguments, or raise ToolArgumentError."""
        try:
            checked = self._model.model_validate_json(to_json(dict(self._coerced(arguments))))
        except ValidationError as error:
            raise ToolArgumentError(explain(error)) from None
        named = {self._names.get(field, field): value for field, value in checked}
        return (), named | dict.fromkeys(self._contexts, context)

    def _coerced(self, arguments: dict[str, Json]) -> Iterator[tuple[str, Json]]:
        """Correct what models often send: a list as JSON text, or null for an omitted argument."""
        for name, value in arguments.items():
            types = self._types.get(name, [])
            if isinstance(value, bool) and types in (["integer"], ["number"]):
                raise ToolArgumentError(f"{name}: Input should be a number, not true or false")
            if isinstance(value, bool) and takes_only_text(types):
                value = to_json(value)
            elif isinstance(value, str) and {"array", "object"}.intersection(types):
                value = value if "string" in types else read_as(value, types)
            elif value is None and types and "null" not in types and name not in self._required:
                continue
            yield name, value


class SchemaParameters:
    """Parameters given as a JSON Schema. The handler gets the arguments as one dict."""

    def __init__(self, tool: str, schema: dict[str, Json], handler: Callable[..., Any]) -> None:
        self._check = JsonSchema(schema, f"tool {tool!r}")
        self.schema = self._check.schema
        try:
            self._contexts = [name for name, _, hint in _signature(handler) if _is_context(hint)]
        except NameError as error:
            raise ConfigurationError(f"tool {tool!r}: {error}") from None

    def bind(self, arguments: dict[str, Json], context: ToolContext | None) -> Bound:
        """Validate a call's arguments, or raise ToolArgumentError."""
        if fault := self._check.fault(arguments):
            raise ToolArgumentError(fault)
        return (copy.deepcopy(arguments),), dict.fromkeys(self._contexts, context)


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


def _is_context(hint: object) -> bool:
    return ToolContext in (hint, *get_args(hint))


def _signature(function: Callable[..., Any]) -> list[tuple[str, inspect.Parameter, Any]]:
    parameters = inspect.signature(function, eval_str=True).parameters
    return [
        (name, p, Any if p.annotation is p.empty else p.annotation)
        for name, p in parameters.items()
    ]
