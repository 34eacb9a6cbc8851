"""Agent definitions as YAML and JSON files."""

import json
from pathlib import Path
from typing import Any

from legate.domain.agent.definition import Definition
from legate.domain.errors import ConfigurationError
from legate.domain.values import MAX_BYTES
from legate.formatting.text import unreadable
from legate.formatting.yaml import read_yaml, write_yaml
from legate.tools.parameters import JsonSchema


def read_definition(file: Path) -> Definition:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigurationError(f"{file} is larger than 16 MB")
        text, is_json = content.decode("utf-8-sig"), file.suffix.lower() == ".json"
        fields = json.loads(text) if is_json else read_yaml(text, str(file))
    except UnicodeDecodeError:
        raise ConfigurationError(f"{file} is not UTF-8 text; save it as that") from None
    except OSError as error:
        raise ConfigurationError(unreadable(file, error)) from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} cannot be read: {error}") from None
    if not isinstance(fields, dict):
        raise ConfigurationError(f"{file} must hold an agent's keys, such as `name: helper`")
    return checked_definition(fields, str(file))


def checked_definition(fields: dict[str, Any], where: str) -> Definition:
    definition = Definition.parse(fields, where)
    if definition.output_type:
        JsonSchema(definition.output_type, f"{where}, output_type")
    return definition


def write_definition(definition: Definition, as_json: bool) -> str:
    fields = definition.written()
    if as_json:
        return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"
    return write_yaml(fields)
