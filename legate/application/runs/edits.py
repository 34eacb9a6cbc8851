"""Check the arguments that an approver gives a call, before anything is recorded."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from legate.application.binding.recorded import bind_recorded
from legate.application.context import AppContext
from legate.domain.attachments import without_files
from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.messages import ToolSpec
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.events import PendingOpened
from legate.domain.values import Json, canonical
from legate.runtime.masking import holds_mask
from legate.tools.invoke import argument_fault
from legate.tools.parameters import JsonSchema


def edited_arguments(
    request: Any, arguments: Mapping[str, Any], mask: Callable[[str], str]
) -> dict[str, Json]:
    """The arguments as JSON. Raises unless the request is one that can take them."""
    if request.kind != "approval":
        raise ConflictError(
            f"request {request.id} is of the kind {request.kind}, and takes no arguments"
        )
    given: dict[str, Json] = without_files(dict(arguments), "the arguments")
    if given != request.arguments and canonical(given, mask=mask) != given:
        raise _unfit(request.id, "they hold a secret, which cannot be recorded")
    return given


async def check_edit(
    ctx: AppContext, session: Session, id: str, arguments: dict[str, Json]
) -> None:
    """Raise unless they fit the recorded schema, and the tool itself if this process has it."""
    request = next((each for each in session.pending if each.id == id), None)
    if not request or request.arguments == arguments:
        return
    source = session.deferred.get(id) or session.require_open_run()
    team = session.content(Blueprint, source.blueprint)
    agent = request.child or team.definition.name
    spec = next(each for each in team.members[agent].tools if each.name == request.tool)
    fault = _recorded_fault(spec, request, arguments)
    if not (fault or spec.server or session.host):
        with suppress(ConfigurationError, ConflictError, ToolError):  # The run checks them again.
            async with bind_recorded(ctx, team, source.started, session.imported, None) as bound:
                tool = bound.members[agent].tools.get(request.tool)
                fault = argument_fault(tool, arguments, ctx.masker()) if tool else None
    if fault:
        raise _unfit(id, fault)


def _recorded_fault(
    spec: ToolSpec, request: PendingOpened, arguments: dict[str, Json]
) -> str | None:
    # A default in place of a forgotten argument could be another currency, or the whole amount.
    fields = {*request.arguments, *_fields_in(spec.parameters)}
    if missing := list(_left_out(request.arguments, arguments, fields)):
        return f"they replace all of the call's, so give {', '.join(missing)} too"
    if (effect := spec.effect_of(arguments)) != spec.effect_of(request.arguments):
        return f"they would change the call's effect to {effect}"
    if effect != "read" and holds_mask(arguments) and not holds_mask(request.arguments):
        return "they hold the mask that stands for a secret"
    return JsonSchema(spec.parameters, f"tool {spec.name!r}").fault(arguments)


def _fields_in(schema: Json) -> Iterator[str]:
    """The names of the properties that a schema declares, at any depth."""
    if isinstance(schema, dict):
        if isinstance(properties := schema.get("properties"), dict):
            yield from properties
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _fields_in(part)


def _left_out(old: Json, new: Json, fields: set[str], path: str = "") -> Iterator[str]:
    """The paths of the fields that an edit lacks. It may drop a list's items and a map's keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new:
                yield from _left_out(value, new[name], fields, f"{path}{name}.")
            elif name in fields:
                yield path + name
    elif isinstance(old, list) and isinstance(new, list):
        for index, item in enumerate(new):
            # Items may have been dropped or moved, so compare each with the one most like it.
            lacks = (list(_left_out(each, item, fields, f"{path}{index}.")) for each in old)
            yield from [] if item in old else min(lacks, key=len, default=[])


def _unfit(id: str, fault: str) -> ConfigurationError:
    return ConfigurationError(f"the arguments do not fit, and request {id} stays open: {fault}")
