"""The agents and tools that a project's files define. Each folder is loaded on first use."""

from __future__ import annotations

import importlib.util
import pkgutil
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, TypeVar

from legate.application.definitions.spec import AgentSpec, DefinedAgent, agent_spec_of
from legate.domain.errors import ConfigurationError, LegateError
from legate.tools.tool import Tool, spec_of

T = TypeVar("T")
Named = TypeVar("Named", AgentSpec, Tool)


class Project:
    def __init__(self, root: Path | None, autoload: bool) -> None:
        self.root = root
        self._autoload = autoload
        self.read_at = time.time()
        """When the agents' files were read."""

    @cached_property
    def tools(self) -> dict[str, Tool]:
        found = [pair for file in self._files("tools", ".py") for pair in self._load(file, Tool)]
        for _, tool in found:
            spec_of(tool)
        return _by_name("tool", found)

    @cached_property
    def agents(self) -> dict[str, AgentSpec]:
        found: list[tuple[Path, AgentSpec]] = []
        self.read_at = time.time()
        for file in self._files("agents", ".py", ".yaml", ".yml"):
            if file.suffix.lower() == ".py":
                found += [
                    (file, agent_spec_of(agent)) for _, agent in self._load(file, DefinedAgent)
                ]
            else:
                from legate.application.definitions.files import read_definition

                found.append((file, AgentSpec.of(read_definition(file), file=file)))
        return _by_name("agent", found)

    @property
    def autoloads(self) -> bool:
        return bool(self.root and self._autoload)

    def add_tool(self, name: str, code: str) -> None:
        """Write its file and load it. One that does not load is removed again."""
        if not (self.root and self.autoloads):
            raise ConfigurationError("this process loads no project, so a tool has nowhere to go")
        known, file = self.tools, self.root / "tools" / f"{name}.py"
        try:
            file.parent.mkdir(exist_ok=True)
            with file.open("x", encoding="utf-8") as stream:
                stream.write(code)
        except OSError as error:
            raise ConfigurationError(f"{file} cannot be written: {error.strerror}") from None
        try:
            loaded = {spec_of(tool).name: tool for _, tool in self._load(file, Tool)}
        except BaseException:
            file.unlink()
            sys.modules.pop(f"tools.{name}", None)
            raise
        self.tools = loaded | known

    def function(self, path: str, where: str) -> Callable[..., Any]:
        """What `module:function` names, in the project or in an installed package."""
        self._make_importable()
        try:
            found: Callable[..., Any] = pkgutil.resolve_name(path)
        except (Exception, SystemExit) as error:
            reason = f"{type(error).__name__}: {error}"
            raise ConfigurationError(f"{where}: {path} cannot be imported: {reason}") from error
        if not callable(found):
            raise ConfigurationError(f"{where}: {path} is not a function")
        return found

    def label(self, file: Path) -> str:
        """A file's name in the log: relative inside the project, which may then be moved."""
        return str(file.relative_to(self.root) if self.root in file.parents and self.root else file)

    def has_file(self, label: str) -> bool:
        return (self.root / label if self.root else Path(label)).exists()

    def _make_importable(self) -> None:
        if self.root and self._autoload and str(self.root) not in sys.path:
            sys.path.insert(0, str(self.root))

    def _files(self, folder: str, *suffixes: str) -> list[Path]:
        files = sorted((self.root / folder).glob("*")) if self.root and self._autoload else []
        return [f for f in files if f.suffix.lower() in suffixes and f.name[0] not in "._"]

    def _load(self, file: Path, kind: type[T]) -> Iterator[tuple[Path, T]]:
        # Under the name that `from tools.x import y` looks for, so that both get the same objects.
        name = f"{file.parent.name}.{file.stem}"
        module = sys.modules.get(name)
        if not module or module.__file__ != str(file):
            self._make_importable()
            loader = SourceFileLoader(name, str(file))
            spec = importlib.util.spec_from_file_location(name, file, loader=loader)
            assert spec
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                loader.exec_module(module)
            except (Exception, SystemExit) as error:
                del sys.modules[name]
                raise _failure(file, error) from error
        return ((file, value) for value in vars(module).values() if isinstance(value, kind))


def _failure(file: Path, error: BaseException) -> ConfigurationError:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    kind = "" if isinstance(error, LegateError) else f"{type(error).__name__}: "
    reason = f"{kind}{error}"
    if "null bytes" in reason:  # Which is all that Python says of UTF-16.
        reason += "; save the file as UTF-8"
    return ConfigurationError(f"{file}{f', line {lines[-1]}' if lines else ''}: {reason}")


def _by_name(kind: str, found: list[tuple[Path, Named]]) -> dict[str, Named]:
    named: dict[str, tuple[Path, Named]] = {}
    for file, each in found:
        first_file, first = named.setdefault(each.name, (file, each))
        if first is not each:
            raise ConfigurationError(
                f"{first_file} and {file} both define the {kind} {each.name!r}"
            )
    return {name: each for name, (_, each) in named.items()}
