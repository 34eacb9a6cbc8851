"""YAML text, read and written."""

from typing import Any

import yaml

from legate.domain.errors import ConfigurationError
from legate.domain.text import odd_spaces


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys and lose the first without a word."""
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    None, None, f"{key.value} is given twice", key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def read_yaml(content: str, where: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        reason = ", ".join(filter(None, [error.context, error.problem]))
        quotes = '; a value that has ": " in it needs quotes' * ("mapping values" in reason)
        hint = odd_spaces(content) + quotes
        raise ConfigurationError(f"{where}{line}: broken YAML: {reason}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigurationError(
            f"{where} is not plain UTF-8 text: it has a control at character {error.position}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{where} cannot be read: {error}") from None


def write_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
