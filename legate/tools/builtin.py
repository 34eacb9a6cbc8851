"""The tools that any agent can have by name."""

import asyncio
import math
import operator
import random
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from legate.domain.errors import ToolArgumentError, ToolError
from legate.domain.messages import ToolSpec
from legate.tools.http.builtin import WEB_TOOLS
from legate.tools.tool import runtime_tool, tool

_LONGEST_SLEEP = timedelta(days=3650)
_OPERATIONS = {
    **dict.fromkeys(("add", "+"), operator.add),
    **dict.fromkeys(("subtract", "-"), operator.sub),
    **dict.fromkeys(("multiply", "*"), operator.mul),
    **dict.fromkeys(("divide", "/"), operator.truediv),
}


@tool(effect="read")
async def echo(message: str) -> str:
    """Repeat a message."""
    return message


@tool(effect="read")
async def calculator(
    operand1: float,
    operand2: float,
    operation: Literal["add", "subtract", "multiply", "divide", "+", "-", "*", "/"],
) -> float:
    """Add, subtract, multiply or divide two numbers."""
    try:
        result: float = _OPERATIONS[operation](operand1, operand2)
    except ZeroDivisionError:
        raise ToolArgumentError("cannot divide by zero") from None
    if not math.isfinite(result):
        raise ToolArgumentError("the result is not a finite number")
    return result


@tool(effect="read")
async def current_time(timezone: str = "UTC", format: str = "%Y-%m-%d %H:%M:%S %Z") -> object:
    """The date and time now. `timezone` is UTC, local, an offset such as +09:00 or a name such
    as Europe/Paris; `format` is a strftime pattern."""
    now = datetime.now(UTC).astimezone(_zone(timezone.strip()))
    return {
        "iso8601": now.isoformat(timespec="seconds"),
        "formatted": now.strftime(format),
        "epoch": int(now.timestamp()),
        "timezone": timezone,
    }


@tool(effect="read")
async def random_number(min: int = 1, max: int = 100) -> int:
    """A random whole number from `min` to `max`, both included."""
    if min > max:
        raise ToolArgumentError(f"min ({min}) is greater than max ({max})")
    return random.randint(min, max)


@tool(effect="read")
async def ask_user(question: str) -> str:
    """Ask the user a question, and wait for the answer."""
    # In a run, the runtime takes this call and suspends on it.
    raise ToolError("ask_user needs a run to suspend; give it to an agent")


@tool(effect="read")
async def sleep(seconds: float | None = None, until: str | None = None, timezone: str = "") -> str:
    """Wait, for minutes or for months, and then go on. Give either `seconds`, or `until` as in
    2030-01-31T09:00 with a `timezone` such as UTC, +09:00 or Europe/Paris."""
    # In a run, the runtime takes this call and suspends on it.
    raise ToolError("sleep needs a run to suspend; give it to an agent")


def is_sleep(spec: ToolSpec) -> bool:
    """True for the built-in `sleep`, judged by its record, as a replay has no tools."""
    names = spec.parameters.get("properties")
    is_alike = isinstance(names, dict) and names.keys() == {"seconds", "until", "timezone"}
    return is_alike and spec.name == sleep.name and not spec.server


def wake_time(
    seconds: float | None = None, until: str | None = None, timezone: str = ""
) -> datetime:
    """When a sleep that begins now ends, in UTC."""
    now = datetime.now(UTC)
    if bool(until) == bool(seconds):
        raise ToolArgumentError("give either seconds, above 0, or until")
    if until:
        seconds = (_moment(until, timezone.strip()) - now).total_seconds()
    if not (seconds and 0 < seconds <= _LONGEST_SLEEP.total_seconds()):
        raise ToolArgumentError(
            f"a sleep must end in the next ten years; it is now {now:%Y-%m-%dT%H:%M:%SZ}"
        )
    return now + timedelta(seconds=seconds)


def _moment(text: str, timezone: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip())
        if not (moment.tzinfo or timezone):
            raise ToolArgumentError("until needs a timezone, such as UTC or Europe/Paris")
        return (moment if moment.tzinfo else moment.replace(tzinfo=_zone(timezone))).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ToolArgumentError("until is not a date and time such as 2030-01-31T09:00") from None


@partial(runtime_tool, "delegation")
async def delegate_task(
    target_agent_name: str, task: str, use_calling_session: bool = False
) -> str:
    """Hand a task to another agent, and get its answer. It sees this conversation and its state
    only with `use_calling_session`."""
    raise ToolError("delegate_task needs a run; give it to an agent")


@partial(runtime_tool, "job_status")
async def check_job_status(
    job_id: str, wait_seconds: Annotated[float, Field(ge=0, le=3600)] = 0
) -> object:
    """Whether a background job is pending, completed or an error, and its result.
    `wait_seconds` is how long to wait for it to end."""
    raise ToolError("check_job_status needs a run; `legate session show JOB_ID` shows a job")


@tool(effect="read", background=True)
async def start_sleepy_job(duration: Annotated[float, Field(ge=0, le=3600)], message: str) -> str:
    """Start a job that sleeps for `duration` seconds, and then gives `message`."""
    await asyncio.sleep(duration)
    return message


def _zone(name: str) -> tzinfo | None:
    try:
        if name.lower() in ("utc", "local"):
            return UTC if name.lower() == "utc" else None
        if re.match(r"[+-]", name):
            return datetime.strptime(name, "%z").tzinfo
        return ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise ToolArgumentError(
            f"unknown timezone {name!r}; use UTC, local, +09:00 or Europe/Paris"
        ) from None


BUILT_IN = {
    each.name: each
    for each in (
        ask_user,
        calculator,
        check_job_status,
        current_time,
        delegate_task,
        echo,
        random_number,
        sleep,
        start_sleepy_job,
        *WEB_TOOLS,
    )
}
