"""Run a tool, and turn its result or error into values that the log can hold."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from legate.auth.access import ConsentNeeded
from legate.domain.errors import (
    LegateError,
    ToolArgumentError,
    ToolTimeoutError,
    is_unanswered,
    unanswered,
)
from legate.domain.messages import ToolCall
from legate.domain.validation import unknown
from legate.domain.values import Json, canonical
from legate.tools.context import ToolContext, access_of, changes_of
from legate.tools.tool import Tool, is_restartable, parameters_of, spec_of
from legate.tools.user_code import USER_FAULTS, call_user

Mask = Callable[[str], str]

MAY_HAVE_HAPPENED = "it may or may not have had its effect, so check before repeating it"
_MAX_ERROR_CHARS = 100_000
_TOOL_FAULTS = (*USER_FAULTS, asyncio.CancelledError, BaseExceptionGroup)
_logger = logging.getLogger("legate")


class Unfinished(Exception):
    """A call stopped for a person's consent. If `begun`, it may already have changed something."""

    def __init__(self, consent: ConsentNeeded, begun: bool) -> None:
        self.consent = consent
        self.begun = begun


async def run_tool(
    tools: Mapping[str, Tool], call: ToolCall, context: ToolContext, mask: Mask
) -> dict[str, Any]:
    """Check the arguments and run the tool. Returns its outcome's fields, or raises Unfinished."""
    status, writes = "refused", False
    try:
        if isinstance(call.arguments, str):
            raise ToolArgumentError(f"the arguments are no JSON object: {call.arguments[:200]!r}")
        if call.name not in tools:
            raise ToolArgumentError(unknown("tool", call.name, tools))
        tool = tools[call.name]
        args, kwargs = parameters_of(tool).bind(call.arguments, context)
        for credential in tool.credentials:
            await access_of(context).require(credential)
        status, writes = "error", spec_of(tool).effect_of(call.arguments) != "read"
        limit = asyncio.timeout(tool.timeout)
        try:
            async with limit:
                result = await call_user(tool.run, *args, **kwargs)
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"{call.name} did not finish within {tool.timeout:g} s"
            raise unanswered(ToolTimeoutError(message)) from None
        changes = changes_of(context.state, mask)
        result = canonical(result, f"{call.name} ran, but its result", mask)
        return {"status": "success", "result": result, "changes": changes}
    except _TOOL_FAULTS as error:
        if consent := _consent_in(error):
            raise Unfinished(consent, writes and not is_restartable(tool)) from None
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if _logger.isEnabledFor(logging.DEBUG):
            _logger.debug("%s", mask("".join(traceback.format_exception(error))))
        text = describe(error, mask)
        if writes and is_unanswered(error):
            status, text = "unknown", f"{text}; {MAY_HAVE_HAPPENED}"
        return {"status": status, "error": text, "error_class": type(error).__name__}


def _consent_in(error: BaseException) -> ConsentNeeded | None:
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_consent_in, error.exceptions)), None)
    return error if isinstance(error, ConsentNeeded) else None


def argument_fault(tool: Tool, arguments: dict[str, Json], mask: Mask) -> str | None:
    try:
        parameters_of(tool).bind(arguments, None)
    except USER_FAULTS as error:
        return describe(error, mask)
    return None


async def approval_needed(tool: Tool, arguments: dict[str, Json], mask: Mask) -> str | None:
    """Return why a call needs approval, or None. If the approval rule fails, it needs it."""
    rule = tool.approval
    try:
        if callable(rule):
            # As the tool would get them, so that no default and no "500" slips past the rule.
            args, kwargs = parameters_of(tool).bind(arguments, None)
            checked = args[0] if args else kwargs
            names = inspect.signature(rule).parameters
            if names.keys() <= parameters_of(tool).schema.get("properties", {}).keys():
                rule = await call_user(rule, **{n: checked[n] for n in names if n in checked})
            else:
                rule = await call_user(rule, checked)
        return f"{tool.name} needs approval" if rule else None
    except USER_FAULTS as error:
        return f"the approval rule of {tool.name} failed: {describe(error, mask)}"


def describe(error: BaseException, mask: Mask) -> str:
    """Format an exception for the log, masked. Only foreign errors show their class name."""
    text = str(error)
    if not (text and isinstance(error, LegateError)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return str(canonical(mask(text)[:_MAX_ERROR_CHARS]))
