"""Check the agent or tool that a model has written, without running any of it."""

import ast
import builtins
import symtable
import sys
from collections.abc import Collection, Iterator
from importlib.util import find_spec
from typing import get_args

from legate.application.binding.parts import check_new
from legate.application.binding.team import team_of
from legate.application.context import AppContext
from legate.application.definitions.files import checked_definition
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.tools import all_tools
from legate.domain.agent.definition import HOOKS, Definition
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.messages import Effect
from legate.formatting.text import safe
from legate.formatting.yaml import read_yaml

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_STARTS_CODE = ("mcp_servers", "webhook", "deps", *(f"{hook}_callback" for hook in HOOKS))
_DECLARATIONS = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.ClassDef, _Function)


def checked_agent(ctx: AppContext, text: str, taken: Collection[str]) -> Definition:
    """Parse and check a new agent's YAML. Its name must not be among those `taken`."""
    _check_visible(text)
    if not isinstance(keys := read_yaml(text, "the definition"), dict):
        raise ConfigurationError("the definition must be YAML with keys such as `name: helper`")
    definition = checked_definition(keys, "the definition")
    if definition.name in taken:
        raise ConflictError(f"there is already an agent {definition.name!r}; choose another name")
    for member in team_of(ctx, AgentSpec.of(definition)).values():
        if member.graph or member.name == definition.name:
            for key in _STARTS_CODE:
                if getattr(member.definition, key):
                    raise ConfigurationError(f"{key} can start code, so only a person may add it")
            check_new(ctx, member)
    return definition


def checked_tool(ctx: AppContext, text: str) -> str:
    """Check a new tool's Python, and return its name. Code that passes can still do anything."""
    _check_visible(text)
    try:
        compile(module := ast.parse(text, "the reply"), "the tool", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ConfigurationError(f"the code does not parse: {error}") from None
    tools = [node for node in module.body if isinstance(node, _Function) and _decorator(node)]
    if len(tools) != 1:
        raise ConfigurationError(f"the code needs one function with @tool, and has {len(tools)}")
    if faults := [*_module_faults(module), *_function_faults(tools[0])]:
        raise ConfigurationError(faults[0])
    if (name := tools[0].name) in all_tools(ctx):
        raise ConflictError(f"there is already a tool {name!r}; choose another name")
    return name


def _check_visible(text: str) -> None:
    if safe(text) != text:
        raise ConfigurationError("it has control characters, which would hide what it says")


def _decorator(function: _Function) -> ast.expr | None:
    found = (
        each
        for each in function.decorator_list
        if ast.unparse(getattr(each, "func", each)) == "tool"
    )
    return next(found, None)


def _module_faults(module: ast.Module) -> Iterator[str]:
    for node in module.body[bool(ast.get_docstring(module)) :]:
        is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
        if not isinstance(node, _DECLARATIONS) or (is_assignment and _does_something(node)):
            yield f"line {node.lineno} would run as the file loads; move it into the function"
    for each in ast.walk(module):
        names = [alias.name for alias in getattr(each, "names", ()) if isinstance(alias, ast.alias)]
        source = getattr(each, "module", None)
        for package in (name.partition(".")[0] for name in ([source] if source else names)):
            if package not in sys.modules and not find_spec(package):
                yield f"the module {package} is not installed"
        yield from (f"{source} has no {name}" for name in names if _lacks(source, name))
    for name in _unbound(module):
        yield f"{name} is used, but is neither imported nor defined"


def _does_something(assignment: ast.stmt) -> bool:
    calls = (ast.unparse(each.func) for each in ast.walk(assignment) if isinstance(each, ast.Call))
    return "environ" in ast.unparse(assignment) or not set(calls) <= {"re.compile", "frozenset"}


def _lacks(module: str | None, name: str) -> bool:
    """True if a loaded module lacks the name. Others are not imported, as that runs them."""
    if not (module and (loaded := sys.modules.get(module))) or name == "*":
        return False
    return not (
        hasattr(loaded, name) or (hasattr(loaded, "__path__") and find_spec(f"{module}.{name}"))
    )


def _unbound(module: ast.Module) -> list[str]:
    code = ast.unparse(module)
    tables = [top := symtable.symtable(code, "the tool", "exec")]
    for table in tables:
        tables += table.get_children()
    used = {s.get_name() for table in tables for s in table.get_symbols() if s.is_global()}
    bound = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    return sorted(name for name in used - bound - vars(builtins).keys() if name[:2] != "__")


def _function_faults(function: _Function) -> Iterator[str]:
    if not (function.name.isascii() and function.name[0].isalpha()):
        yield "the tool's name must be ASCII, and begin with a letter"
    if not ast.get_docstring(function):
        yield f"{function.name} needs a docstring"
    for parameter in (*function.args.args, *function.args.kwonlyargs):
        if not parameter.annotation:
            yield f"the parameter {parameter.arg} needs a type"
    if function.args.vararg or function.args.kwarg or function.args.posonlyargs:
        yield "each parameter must have a name of its own"
    for option in getattr(_decorator(function), "keywords", ()):
        if option.arg not in ("effect", "timeout", "approval", "background"):
            yield f"@tool takes effect, timeout, approval and background here, not {option.arg}"
        elif option.arg == "effect" and getattr(option.value, "value", "") not in get_args(Effect):
            yield 'the effect is "read", "idempotent" or "write"'
