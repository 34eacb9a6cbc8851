"""Read and write YAML."""

from typing import Any

import yaml

from legate.domain.errors import ConfigurationError
from legate.domain.values import MAX_BYTES
from legate.formatting.text import odd_spaces

# About what a value takes in memory, so that millions of tiny ones do not pass as small.
_VALUE_BYTES = 64


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys and runaway aliases as it parses, before any value is built."""

    def __init__(self, content: str) -> None:
        super().__init__(content)
        self._written_bytes = self._aliased_bytes = 0
        self._anchor_bytes: dict[str, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        before = self._written_bytes + self._aliased_bytes
        node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(event)
            return node
        self._written_bytes += _VALUE_BYTES + len(getattr(event, "value", ""))
        if event.anchor:
            self._anchor_bytes[event.anchor] = self._written_bytes + self._aliased_bytes - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Reject a repeated key, which PyYAML would silently overwrite."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise _error(f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return node

    def _count_alias(self, alias: yaml.AliasEvent) -> None:
        if alias.anchor not in self._anchor_bytes:
            raise _error(f"*{alias.anchor} is inside the value that it names", alias.start_mark)
        self._aliased_bytes += self._anchor_bytes[alias.anchor]
        if self._aliased_bytes > MAX_BYTES:
            raise _error("its aliases expand to more than 16 MB", alias.start_mark)


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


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
        hint = odd_spaces(content)
        if "mapping values" in reason:
            hint += '; a value that has ": " in it needs quotes'
        raise ConfigurationError(f"{where}{line}: broken YAML: {reason}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise ConfigurationError(
            f"{where} is not plain UTF-8 text: it has a control at character {error.position}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{where} cannot be read: {error}") from None


def write_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
