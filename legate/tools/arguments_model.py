"""A function's parameters as a pydantic model, which gives their schema and checks arguments."""

import re
from collections.abc import Collection, Iterator
from inspect import Parameter
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from legate.domain.values import Json
from legate.tools.annotations import alternatives, described_as, undefined
from legate.tools.callables import Unusable

Hinted = tuple[Parameter, Any]
"""A parameter and its evaluated type."""

_OMITTED: Any = object()
"""The default of a parameter that is not passed at all unless the model gives it."""
# The types that stand for a default factory in the signature of a dataclass, a model or attrs.
_FACTORY_MARKS = ("_HAS_DEFAULT_FACTORY_CLASS", "_Nothing")
_SCHEMA_ERRORS = (TypeError, ValueError, NameError, PydanticUserError, pydantic_core.SchemaError)
_SECRET_NAME = re.compile(r"(secret|passw(or)?d|authorization|(api|access|private|secret)_?key)$")
_TOKEN_NAME = re.compile(r"(token|key)$")
_MIN_TOKEN_CHARS = 20
_PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:[^/@\s]+@")


class Untitled(GenerateJsonSchema):
    """Generates a schema without titles, which repeat fields' names and cost tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class ArgumentsModel:
    """The arguments that a model may give. Raises Unusable for a type that has no JSON form."""

    def __init__(self, parameters: list[Hinted], fixed: Collection[str]) -> None:
        parameters = [each for p in parameters for each in _unpacked(*p, fixed)]
        self.names = [p.name for p, _ in parameters if p.kind is not p.VAR_KEYWORD]
        try:
            self._model, self.schema = _build(parameters)
        except _SCHEMA_ERRORS as error:
            raise Unusable(_explain(error, parameters)) from None

    def validate(self, arguments: str) -> dict[str, Any]:
        """Turn JSON text into values by name, with defaults, or raise ValidationError."""
        checked = self._model.model_validate_json(arguments)
        values = {name: getattr(checked, f"parameter_{at}") for at, name in enumerate(self.names)}
        extras = {k: v for k, v in (checked.model_extra or {}).items() if k not in values}
        return {name: value for name, value in values.items() if value is not _OMITTED} | extras


def _build(parameters: list[Hinted]) -> tuple[type[BaseModel], dict[str, Json]]:
    fields: dict[str, Any] = {}
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)
    for parameter, hint in parameters:
        if parameter.kind is not parameter.VAR_KEYWORD:
            # By alias, as names such as `schema` or `_id` cannot be a model's fields.
            fields[f"parameter_{len(fields)}"] = _field(parameter, hint)
        else:
            config["extra"] = "allow"
            if hint not in (Any, object):
                fields["__pydantic_extra__"] = (dict[str, hint], Field(init=False))  # type: ignore[valid-type]
    model = create_model("Arguments", __config__=config, **fields)
    schema = model.model_json_schema(schema_generator=Untitled)
    del schema["title"]
    for each in (schema, *schema.get("$defs", {}).values()):
        for name, field in each.get("properties", {}).items():
            if "default" in field and _is_secret(name, field["default"]):
                del field["default"]
    return model, schema


def _field(parameter: Parameter, hint: Any) -> tuple[Any, Any]:
    default = parameter.default
    if default is parameter.empty and all(get_origin(each) is type for each in alternatives(hint)):
        raise TypeError("A class has no JSON form")  # pydantic's schema would allow anything.
    if text := described_as(hint):
        # First, so that a `Field`'s own description wins.
        base, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        hint = Annotated[base, Field(description=text), *notes]
    if default is parameter.empty:
        default = ...
    elif type(default).__name__ in _FACTORY_MARKS:
        default = Field(default_factory=lambda: _OMITTED)
    elif not (default is ... or isinstance(default, FieldInfo) or _has_json_form(default)):
        # pydantic would copy it, which a connection or a sentinel does not survive.
        default = Field(default_factory=lambda: parameter.default)
    return Annotated[hint, Field(validation_alias=parameter.name)], default


def _has_json_form(value: object) -> bool:
    try:
        if hasattr(value, "__next__"):
            return False  # pydantic would use it up.
        pydantic_core.to_jsonable_python(value)
    except ValueError:
        return False
    return True


def _unpacked(parameter: Parameter, hint: Any, fixed: Collection[str]) -> Iterator[Hinted]:
    """Yield the parameter itself, or for `**options: Unpack[Options]` one for each key."""
    if getattr(get_origin(hint), "_name", None) != "Unpack":
        yield parameter, hint
        return
    (keys,) = get_args(hint)
    try:
        hints = get_type_hints(keys, include_extras=True)
    except NameError as error:
        raise undefined(parameter, error) from None
    for name, each in hints.items():
        is_required = name in keys.__required_keys__
        if get_origin(each) in (Required, NotRequired):  # Postponed, they are not in those keys.
            is_required, (each,) = get_origin(each) is Required, get_args(each)
        if name not in fixed:
            default = Parameter.empty if is_required else _OMITTED
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=default), each


def _explain(error: Exception, parameters: list[Hinted]) -> str:
    reason = str(error).partition("\n")[0].partition(". Set `")[0].rstrip(".")
    for parameter, hint in parameters:
        try:
            _build([(parameter, hint)])
        except _SCHEMA_ERRORS:
            return (
                f"{reason}; a model gives {parameter.name!r} as JSON, so change its type, "
                "or fix its value with functools.partial"
            )
    return reason


def _is_secret(name: str, default: Json) -> bool:
    """True if a default looks like a secret, which a schema would show to the model and the log."""
    if isinstance(default, dict):
        return any(_is_secret(key, item) for key, item in default.items())
    if isinstance(default, list):
        return any(_is_secret(name, item) for item in default)
    if not (isinstance(default, str) and default):
        return False
    name = name.lower().replace("-", "_")
    is_token = _TOKEN_NAME.search(name) and len(default) >= _MIN_TOKEN_CHARS
    is_masked = default == "*" * 10  # As pydantic writes a SecretStr. A model would send it back.
    return any((is_masked, is_token, _SECRET_NAME.search(name), _PASSWORD_IN_URL.search(default)))
