"""All that a program can rely on, one promise a line.

`python -m tests.release.surface` adds what is new to `promises.txt`, and removes nothing.
"""

import dataclasses
import inspect
import tempfile
from importlib import import_module
from pathlib import Path

from fastapi.routing import iter_route_contexts
from pydantic import BaseModel

from legate import Legate, LegateError
from legate.api import create_app
from legate.application import settings
from legate.tools.builtin import BUILT_IN
from legate.tools.tool import Options, spec_of
from tests.cli.reference import leaves

PROMISES = Path(__file__).with_name("promises.txt")
_MODULES = ("legate", "legate.api", "legate.plans", "legate.testing")


def offered():
    with (
        tempfile.TemporaryDirectory() as home,
        Legate(home=home, api_token="a token for the routes", autoload=False) as app,
    ):
        return {*_python(app), *_commands(), *_routes(create_app(app)), *_configuration()}


def promised():
    return set(PROMISES.read_text().splitlines())


def _python(app):
    for module in map(import_module, _MODULES):
        for name in module.__all__:
            yield from _named(f"{module.__name__}.{name}", getattr(module, name))
    for name, part in _public(dict(inspect.getmembers(app))):
        yield from _members(f"legate.Legate.{name}", type(part))
    yield from (f"legate.tool({option})" for option in Options.__annotations__)


def _named(path, value):
    yield path
    if inspect.isclass(value):
        yield from _members(path, value)
        bases = (base for base in value.__mro__[1:] if issubclass(base, LegateError))
        yield from (f"{path} is a {base.__name__}" for base in bases)
        value = value.__init__
    if inspect.isfunction(value) and value.__module__.startswith("legate"):
        yield from _parameters(path, value)


def _members(path, kind):
    for own in (base for base in kind.__mro__ if base.__module__.startswith("legate")):
        fields = dict.fromkeys(inspect.get_annotations(own))
        for name, _ in _public(vars(own) | fields):
            if not (issubclass(own, BaseModel) and name.startswith("model_")):
                yield from _named(f"{path}.{name}", getattr(kind, name, None))
    if dataclasses.is_dataclass(kind):
        yield from _parameters(path, kind)


def _parameters(path, function):
    given = (p for p in inspect.signature(function).parameters.values() if p.name != "self")
    for place, each in enumerate(given, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}({'**' if each.kind is each.VAR_KEYWORD else '*'})"
        elif not each.name.startswith("_"):
            position = f"{place}: " * (each.kind is not each.KEYWORD_ONLY)
            yield f"{path}({position}{each.name})"


def _public(names):
    return [(name, value) for name, value in names.items() if not name.startswith("_")]


def _commands():
    for words, command in leaves():
        yield (line := " ".join(["$ legate", *words]))
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"{line} {place}: {p.metavar}" for place, p in enumerate(arguments, 1))
        options = (p for p in command.params if p not in arguments)
        yield from (f"{line} {flag}" for p in options for flag in (*p.opts, *p.secondary_opts))


def _routes(asgi):
    for route in iter_route_contexts(asgi.routes):
        if not route.path_format.startswith("/ui/"):
            yield from (f"{method} {route.path_format}" for method in route.methods or ())
    document = asgi.openapi()
    for path, item in document["paths"].items():
        for method, operation in item.items():
            given = (each for each in operation.get("parameters", ()) if each["in"] != "path")
            yield from (f"{method.upper()} {path} {p['in']}: {p['name']}" for p in given)
    for name, schema in document["components"]["schemas"].items():
        yield from (f"schema {name}.{key}" for key in schema.get("properties", ()))


def _configuration():
    yield from (f"setting {name}" for name in settings._NAMES)
    for name, built_in in BUILT_IN.items():
        yield f"tool {name}"
        yield from (f"tool {name}({key})" for key in spec_of(built_in).parameters["properties"])


if __name__ == "__main__":
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(promised() | offered())))
