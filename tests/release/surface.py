"""What the user docs show that a program can rely on, one promise a line.

Each name that the package offers comes with the words that identify it, such as `sessions`, `fork`
and `at` for an argument of `app.sessions.fork`. It is shown if one page or example has them all.

`python -m tests.release.surface` adds what is newly shown to `promises.txt`, and removes nothing.
"""

import dataclasses
import inspect
import re
import tempfile
from importlib import import_module
from pathlib import Path

from fastapi.routing import iter_route_contexts
from pydantic import BaseModel

from legate import Legate, LegateError
from legate.api import create_app
from legate.application.settings import SETTINGS
from legate.domain.agent.definition import Definition
from legate.tools.builtin import BUILT_IN
from legate.tools.tool import Options, spec_of
from tests.cli.reference import leaves

PROMISES = Path(__file__).with_name("promises.txt")
_ROOT = Path(__file__).parents[2]
_FOR_DEVELOPERS = ("architecture.md", "contributing.md")
_MODULES = ("legate", "legate.api", "legate.plans", "legate.testing")
# The docs refer to the source of these for all that a subclass may use.
_TO_SUBCLASS = ("legate.plans.Sandbox", "legate.plans.CopiedFiles")
# The docs have these words only as commands or in other senses.
_NOT_SHOWN = re.compile(
    r"legate\.Legate\.(config|project|agents\.team|db\.(copy|status|upgrade)"
    r"|pending\.(count|resume)|webhooks\.send)(_async)?\b"
)
_PAGING = ("limit", "cursor")  # The docs say once that every list takes them.
_CODE = re.compile(r"```.*?```|`[^`]+`", re.DOTALL)


def offered():
    """Every public name's line, with the words that a page needs to show it."""
    with (
        tempfile.TemporaryDirectory() as home,
        Legate(home=home, api_token="a token for the routes", autoload=False) as app,
    ):
        return dict([*_python(app), *_commands(), *_routes(create_app(app)), *_configuration()])


def shown(offers, root=_ROOT):
    files = [root / "README.md", *root.glob("docs/*.md")]
    files += [f for f in root.glob("examples/**/*") if f.suffix in (".py", ".md", ".yaml", ".toml")]
    pages = [_words(file) for file in files if file.name not in _FOR_DEVELOPERS]
    lines = {line for line, words in offers.items() if any(words <= page for page in pages)}
    lines = {line for line in lines if not _NOT_SHOWN.match(line)}
    owners = {line.rpartition(".")[0] for line in lines if line.startswith("legate.")}
    return lines | (owners & offers.keys())


def promised():
    return set(PROMISES.read_text().splitlines())


def _words(file):
    """The words of a page's code, and as `name(` what it calls. `~word` may be in prose too."""
    text = file.read_text("utf-8")
    code = " ".join(_CODE.findall(text)) if file.suffix == ".md" else text
    words = {word for form in (r"\w+", r"[\w-]+", r"\w+\(") for word in re.findall(form, code)}
    words |= {word.lower() for word in words if "-" in word}  # HTTP headers have no case.
    words |= {word.removeprefix("LEGATE_").lower() for word in words if word.startswith("LEGATE_")}
    return words | {f"~{word.lower()}" for word in re.findall(r"[A-Z]?[a-z]+", text)}


def _python(app):
    for module in map(import_module, _MODULES):
        for name in module.__all__:
            yield from _named(f"{module.__name__}.{name}", getattr(module, name), set())
    for name, part in _public(dict(inspect.getmembers(app))):
        yield from _members(f"legate.Legate.{name}", type(part), {name})
    for option in Options.__annotations__:
        yield f"legate.tool({option})", {"~tool", option}


def _named(path, value, owner):
    name = path.rpartition(".")[2]
    words = owner | {name}
    if name.endswith("_async"):
        words = owner | {name.removesuffix("_async")}  # The docs say once that each has a twin.
    elif path.startswith(_TO_SUBCLASS):
        words = {path.split(".")[2]}
    yield path, words
    called = value
    if inspect.isclass(value):
        # Members are shown on an instance, as `context.state` is for `ToolContext`.
        subject = {f"~{re.findall('[A-Z][a-z]*', name)[-1].lower()}"}
        yield from _members(path, value, subject)
        for base in value.__mro__[1:]:
            if issubclass(base, LegateError):
                yield f"{path} is a {base.__name__}", {name}
        if not dataclasses.is_dataclass(value):
            called = value.__init__
    if dataclasses.is_dataclass(called) or (
        inspect.isfunction(called) and called.__module__.startswith("legate")
    ):
        yield from _parameters(path, called, words, name)


def _members(path, kind, owner):
    for own in (base for base in kind.__mro__ if base.__module__.startswith("legate")):
        fields = dict.fromkeys(inspect.get_annotations(own))
        for name, _ in _public(vars(own) | fields):
            if not (issubclass(own, BaseModel) and name.startswith("model_")):
                yield from _named(f"{path}.{name}", getattr(kind, name, None), owner)


def _parameters(path, function, words, name):
    """A function's positional parameters are shown with it, and a class's if it is called."""
    given = (p for p in inspect.signature(function).parameters.values() if p.name != "self")
    for place, each in enumerate(given, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}({'**' if each.kind is each.VAR_KEYWORD else '*'})", words
        elif each.name.startswith("_"):
            continue
        elif each.kind is not each.KEYWORD_ONLY:
            is_called = name.islower() or path.startswith(_TO_SUBCLASS)
            yield f"{path}({place}: {each.name})", words if is_called else {f"{name}("}
        elif name in ("Agent", "configure"):  # Their keywords are documented as keys of files.
            yield f"{path}({each.name})", {each.name}
        elif each.name in _PAGING or path.startswith(_TO_SUBCLASS):
            yield f"{path}({each.name})", words
        else:
            yield f"{path}({each.name})", words | {each.name}


def _public(names):
    return [(name, value) for name, value in names.items() if not name.startswith("_")]


def _commands():
    for words, command in leaves():
        line, named = " ".join(["$ legate", *words]), set(words)
        yield line, named
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        for place, argument in enumerate(arguments, 1):
            yield f"{line} {place}: {argument.metavar}", named
        for option in (p for p in command.params if p not in arguments):
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{line} {flag}", named | {flag}


def _routes(asgi):
    for route in iter_route_contexts(asgi.routes):
        if not route.path_format.startswith("/ui/"):
            for method in route.methods or ():
                yield f"{method} {route.path_format}", _route_words(route.path_format)
    document = asgi.openapi()
    schemas = document["components"]["schemas"]
    for schema in schemas.values():
        for outer, nested in schema.get("properties", {}).items():
            for name in _fields(nested, schemas) if outer != "items" else ():
                yield f"field {outer}.{name}", {outer, name}
    for path, item in document["paths"].items():
        for method, operation in item.items():
            replies = [reply for code, reply in operation["responses"].items() if code < "300"]
            names = [
                *((p["in"], p["name"]) for p in operation.get("parameters", ())),
                *(("body", name) for name in _fields(operation.get("requestBody"), schemas)),
                *(("reply", name) for name in _fields(replies, schemas)),
            ]
            route = _route_words(path)
            for place, name in names:
                if place != "path":
                    yield f"{method.upper()} {path} {place}: {name}", route | {name} - {*_PAGING}


def _route_words(path):
    literal = re.sub(r"^/api/v1|\{.*?\}", "", path)
    return set(re.findall(r"[\w-]+", literal))


def _fields(part, schemas):
    """The names of a body's fields, and of its `items`. The names of schemas are not promised."""
    if isinstance(part, dict):
        if name := part.get("$ref"):
            part = schemas[name.rpartition("/")[2]]
        yield from part.get("properties", ())
        part = [part["properties"].get("items")] if "properties" in part else list(part.values())
    for each in part if isinstance(part, list) else ():
        yield from _fields(each, schemas)


def _configuration():
    for name in SETTINGS:
        yield f"setting {name}", {name.removeprefix("webhooks_")}
    for name in Definition.model_fields:
        yield f"definition {name}", {name}
    for name, built_in in BUILT_IN.items():
        yield f"tool {name}", {name}
        for key in spec_of(built_in).parameters["properties"]:
            yield f"tool {name}({key})", {name, key}


if __name__ == "__main__":
    PROMISES.write_text("".join(f"{line}\n" for line in sorted(promised() | shown(offered()))))
