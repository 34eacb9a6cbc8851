"""Run a tool, and turn its result or error into values that the log can hold."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from legate.auth.access import ConsentNeeded
from legate.auth.url_passwords import mask_passwords
from legate.domain.attachments import Attachment, checked, masked, note
from legate.domain.errors import (
    GATEWAY_FAILURES,
    ConfigurationError,
    InvalidPrefixError,
    LegateError,
    SerializationError,
    ToolArgumentError,
    ToolTimeoutError,
    is_unanswered,
    unanswered,
)
from legate.domain.messages import ToolCall
from legate.domain.validation import unknown
from legate.domain.values import Json, canonical
from legate.threads import abandoned_thread, result_of_thread
from legate.tools.context import ToolContext, access_of, changes_of
from legate.tools.tool import Tool, is_restartable, parameters_of, spec_of
from legate.tools.user_code import USER_FAULTS, call_user

Mask = Callable[[str], str]
LateOutcome = Future[dict[str, Any]]
"""The fields of a call's outcome, once the thread that outlasted its time-out has ended."""

MAY_HAVE_HAPPENED = "it may or may not have had its effect, so check before repeating it"
HAS_HAPPENED = "it has had its effect, so do not repeat it"
_STILL_RUNNING = ", and its thread was left running: if that ends, it settles this request"
_INJECTED = (
    "if a decorator supplies that argument, functools.wraps hides this from the tool: "
    "call the decorated function from one that takes only the model's arguments"
)
_MAX_ERROR_CHARS = 100_000
_TOOL_FAULTS = (*USER_FAULTS, asyncio.CancelledError, BaseExceptionGroup)
_LOST_REPLY = {
    *("TimeoutError", "ReadTimeout", "ReadTimeoutError", "WriteTimeout", "ReadError", "WriteError"),
    *("ConnectionResetError", "ConnectionAbortedError", "RemoteProtocolError", "IncompleteRead"),
    *("ServerDisconnectedError", "ChunkedEncodingError", "ClientPayloadError"),
    *("IncompleteReadError", "TimeoutExpired", "CancelledError", "SSLEOFError", "DecodingError"),
}
_NEVER_SENT = {"ConnectTimeout", "ConnectTimeoutError", "ConnectionTimeoutError", "PoolTimeout"}
_logger = logging.getLogger("legate")


class Unfinished(Exception):
    """A call stopped for a person's consent. If `begun`, it may already have changed something."""

    def __init__(self, consent: ConsentNeeded, begun: bool) -> None:
        self.consent = consent
        self.begun = begun


class OutcomeUnknown(Exception):
    """A write may or may not have happened. If its thread goes on, it has a `late` outcome."""

    def __init__(self, why: str, late: LateOutcome | None) -> None:
        self.why = why
        self.late = late


async def run_tool(
    tools: Mapping[str, Tool], call: ToolCall, context: ToolContext, mask: Mask
) -> dict[str, Any]:
    """Check the arguments and run the tool. Returns its outcome's fields.

    Raises Unfinished, or OutcomeUnknown if a new call could do twice what this one may have done.
    """
    status, writes, is_repeatable = "refused", False, True
    thread: Future[Any] | None = None
    fate = MAY_HAVE_HAPPENED
    try:
        if isinstance(call.arguments, str):
            raise ToolArgumentError(f"the arguments are no JSON object: {call.arguments[:200]!r}")
        if call.name not in tools:
            raise ToolArgumentError(unknown("tool", call.name, tools))
        tool = tools[call.name]
        args, kwargs = parameters_of(tool).bind(call.arguments, context)
        for credential in tool.credentials:
            await access_of(context).require(credential)
        status, effect = "error", spec_of(tool).effect_of(call.arguments)
        # A new call has a new idempotency key, which only a tool with the context can read.
        uses_key = not is_restartable(tool) and any(v is context for v in (*args, *kwargs.values()))
        writes, is_repeatable = effect != "read", effect != "write" and not uses_key
        limit = asyncio.timeout(tool.timeout)
        try:
            async with limit:
                result = await call_user(tool.run, *args, **kwargs)
        except TimeoutError as timeout:
            if not limit.expired():
                raise
            thread = abandoned_thread(timeout.__cause__)
            message = f"{call.name} did not finish within {tool.timeout:g} s"
            raise unanswered(ToolTimeoutError(message)) from None
        fate = HAS_HAPPENED
        return _success(call, result, context, mask)
    except _TOOL_FAULTS as error:
        if consent := _consent_in(error):
            raise Unfinished(consent, writes and not is_restartable(tool)) from None
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if _logger.isEnabledFor(logging.DEBUG):
            _logger.debug("%s", mask("".join(traceback.format_exception(error))))
        text = describe(error, mask)
        if status == "error" and _is_given_twice(error, tool):
            text = f"{text}; {_INJECTED}"
        if writes and _is_unanswered(error):
            if not is_repeatable:
                text += _STILL_RUNNING if thread else ""
                raise OutcomeUnknown(text, thread and _late(thread, call, context, mask)) from None
            status, text = "unknown", f"{text}; {MAY_HAVE_HAPPENED}"
        elif writes and isinstance(error, SerializationError | InvalidPrefixError):
            text = f"{text}; {fate}"
        return {"status": status, "error": text, "error_class": type(error).__name__}


def _success(call: ToolCall, result: object, context: ToolContext, mask: Mask) -> dict[str, Any]:
    files: list[Attachment] = []

    def hide(text: str) -> str:
        return mask_passwords(mask(text))

    def set_aside(part: object) -> object:
        if not isinstance(part, Attachment):
            return part
        files.extend(masked([part], hide))
        return note(files[-1])

    result = canonical(result, f"{call.name} ran, but its result", hide, set_aside)
    try:
        attachments = checked(files)
    except ConfigurationError as error:
        raise SerializationError(f"{call.name} ran, but {error}") from None
    try:
        changes = changes_of(context.state, mask)
    except SerializationError as error:
        raise SerializationError(
            f"{call.name} ran, but its changes to state were dropped: {error}"
        ) from None
    return {"status": "success", "result": result, "changes": changes, "attachments": attachments}


def _late(thread: Future[Any], call: ToolCall, context: ToolContext, mask: Mask) -> LateOutcome:
    """The outcome that the thread comes to. It has none if that settles nothing."""
    outcome: LateOutcome = Future()

    def settle(_: object) -> None:
        try:
            if not inspect.isawaitable(result := result_of_thread(thread)):
                outcome.set_result(_success(call, result, context, mask))
        except Exception as error:
            if not (_is_unanswered(error) or isinstance(error, SerializationError)):
                outcome.set_result({"status": "error", "error": describe(error, mask)})
        except BaseException:  # As when the tool came to need a consent.
            pass

    thread.add_done_callback(settle)
    return outcome


def _is_given_twice(error: BaseException, tool: Tool) -> bool:
    """True if the function under a tool's decorator got two values for one parameter."""
    name = getattr(getattr(tool.run, "__wrapped__", None), "__name__", None)
    return isinstance(error, TypeError) and f"{name}() got multiple values" in str(error)


def _is_unanswered(error: BaseException | None) -> bool:
    """True if the error says that a request got no answer, or was raised because of that."""
    seen = []
    while error and error not in seen:
        if isinstance(error, BaseExceptionGroup):
            return any(map(_is_unanswered, error.exceptions))
        # Other clients' errors are known by their names, so that none is imported.
        names = {kind.__name__ for kind in type(error).__mro__}
        if names & _NEVER_SENT:
            return False
        status = getattr(getattr(error, "response", None), "status_code", None)
        if names & {"HTTPError", "ClientResponseError"}:  # urllib's and aiohttp's.
            status = status or getattr(error, "status", None)
        if is_unanswered(error) or names & _LOST_REPLY or status in GATEWAY_FAILURES:
            return True
        if isinstance(error, LegateError) and error.__suppress_context__ and not error.__cause__:
            return False  # Our own clients have said whether it was sent.
        if isinstance(error, ToolTimeoutError) and not (error.__cause__ or error.__context__):
            return True  # The tool's own code raised it.
        seen.append(error)
        error = error.__cause__ or error.__context__
    return False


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


async def approval_needed(
    tool: Tool, arguments: dict[str, Json], mask: Mask, context: ToolContext | None = None
) -> str | None:
    """Return why a call needs approval, or None. If the approval rule fails, it needs it."""
    rule = tool.approval
    try:
        if callable(rule):
            # As the tool would get them, so that no default and no "500" slips past the rule.
            args, kwargs = parameters_of(tool).bind_rule(rule, arguments, context)
            rule = await call_user(rule, *args, **kwargs)
        return f"{tool.name} needs approval" if rule else None
    except USER_FAULTS as error:
        return f"the approval rule of {tool.name} failed: {describe(error, mask)}"


def describe(error: BaseException, mask: Mask) -> str:
    """Format an exception for the log, masked. Only foreign errors show their class name."""
    text = str(error)
    if not (text and isinstance(error, LegateError)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return str(canonical(mask_passwords(mask(text))[:_MAX_ERROR_CHARS]))
