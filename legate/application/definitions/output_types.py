"""An agent's `output_type`: its JSON Schema, and the check that gives the typed answer."""

from collections.abc import Callable
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from legate.domain.errors import ConfigurationError, SerializationError
from legate.domain.values import Json, explain, to_json
from legate.tools.arguments_model import Untitled
from legate.tools.parameters import JsonSchema


def output_parser(output_type: Any, where: str) -> tuple[dict[str, Json], Callable[[Json], Any]]:
    """Return the schema and the parser of a JSON Schema, or of a type that pydantic validates."""
    if isinstance(output_type, dict):
        checker = JsonSchema(output_type, f"{where}, output_type")

        def check(value: Json) -> Json:
            if fault := checker.fault(value):
                raise SerializationError(fault)
            return value

        return checker.schema, check
    try:
        adapter = TypeAdapter(output_type)
        schema = adapter.json_schema(schema_generator=Untitled)
    except PydanticUserError:
        raise ConfigurationError(f"{where}: output_type {output_type!r} has no JSON form") from None

    def parse(value: Json) -> Any:
        try:
            return adapter.validate_json(to_json(value))
        except ValidationError as error:
            raise SerializationError(explain(error)) from None

    return schema, parse
