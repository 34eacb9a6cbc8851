"""Whether an agent's code holds state, such as a user that a closure was made for."""

import inspect
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType

from legate.application.definitions.spec import AgentSpec
from legate.tools.tool import Tool


def stateful_part(spec: AgentSpec) -> str | None:
    """The first of an agent's tools, callbacks, deps and planner that holds state, if any does."""
    every: dict[str, object] = {f"tool {name}": tool for name, tool in spec.tools.items()}
    every |= {f"{hook}_callback": function for hook, function in spec.callbacks.items()}
    every["deps factory"] = spec.deps
    if planner := spec.planner:  # One without attributes has no state but its class's.
        has_slots = any(vars(kind).get("__slots__") for kind in type(planner).__mro__)
        is_bare = getattr(planner, "__dict__", None) == {} and not has_slots
        every["planner"] = type(planner) if is_bare else planner
    return next((name for name, part in every.items() if _holds_state(part, set())), None)


def may_be_personal(spec: AgentSpec) -> bool:
    """True if the agent, or one that it was given, has state or a server that may be a user's."""
    is_own = bool(stateful_part(spec) or spec.definition.mcp_servers)
    return is_own or any(map(may_be_personal, spec.related.values()))


def _holds_state(value: object, seen: set[int]) -> bool:
    if id(value) in seen:
        return False
    seen.add(id(value))
    match value:
        case None | bool() | ModuleType():
            return False
        case type():
            return any(_holds_state(each, seen) for each in _local_members(value))
        case BuiltinFunctionType():
            return _holds_state(value.__self__, seen)
        case FunctionType():
            return any(_holds_state(each, seen) for each in _captured(value))
        case Tool() if type(value) is Tool:
            return _holds_state(value.run, seen) or _holds_state(value.approval, seen)
        case Tool():
            own = (each for name, each in vars(value).items() if name not in vars(Tool))
            return any(_holds_state(each, seen) for each in (type(value), *own))
    return True


def _captured(function: FunctionType) -> Iterator[object]:
    """What a function took from its surroundings, in its closure or, if nested, as defaults."""
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    if "<" in function.__qualname__:
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        yield from (each for each in defaults if not isinstance(each, str | int | tuple) or each)


def _local_members(kind: type) -> Iterator[object]:
    """The methods and attributes of a class that a function defined from its variables."""
    for each in kind.__mro__:
        for name, member in vars(each).items() if "<locals>" in each.__qualname__ else ():
            is_plumbing = name.startswith(("__", "_abc_")) or name in vars(Tool)
            if inspect.isfunction(member) or not is_plumbing:
                yield member
