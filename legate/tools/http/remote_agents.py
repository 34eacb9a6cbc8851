"""Sending a message to an agent that speaks A2A, through the guarded HTTP client."""

import asyncio
import json
import time
from contextlib import suppress
from urllib.parse import urljoin, urlsplit

import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.helpers import new_text_part
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import A2AError, TaskNotFoundError, UnsupportedOperationError
from google.protobuf.json_format import MessageToJson, ParseError

from legate.auth.exchange import TIMEOUT
from legate.domain.agent.definition import NOT_DONE
from legate.domain.errors import (
    LegateError,
    PartlyDone,
    ToolError,
    ToolHttpError,
    ToolNetworkError,
    ToolTimeoutError,
    unanswered,
)
from legate.domain.values import Json, as_text
from legate.tools.context import ToolContext

_State = a2a.TaskState
_UNDER_WAY = (_State.TASK_STATE_SUBMITTED, _State.TASK_STATE_WORKING)
_ASKING = (_State.TASK_STATE_INPUT_REQUIRED, _State.TASK_STATE_AUTH_REQUIRED)
_CONVERSATIONS = "temp:a2a"
_LONGEST_PAUSE_S = 2
_RETRY_S = 60
_CANCEL_S = 2
# An agent that makes no task answers only when it is done. The caller's `timeout` ends the wait.
_UNTIL_ANSWERED = httpx.Timeout(TIMEOUT.write, connect=TIMEOUT.connect, read=24 * 3600)


async def ask(context: ToolContext, url: str, text: str) -> Json:
    """Send a message and wait for the answer. The remote conversation's ids go in the state."""
    http = context.http
    client, key = await _connect(http, url), f"{_CONVERSATIONS} {url}"
    known = context.state.get(key)
    message = a2a.Message(
        message_id=context.idempotency_key, role=a2a.Role.ROLE_USER, parts=[new_text_part(text)]
    )
    try:
        if isinstance(known, dict):
            message.context_id = str(known.get("context_id", ""))
            message.task_id = await _if_asking(client, str(known.get("task_id", "")))
        http.timeout = _UNTIL_ANSWERED
        reply = await _send(client, message)
    except A2AError as error:
        raise ToolError(f"the agent at {url} refused the message: {error}") from None
    finally:
        http.timeout = TIMEOUT
    if reply.HasField("message"):
        context.state[key] = {"context_id": reply.message.context_id}
        return _answer(list(reply.message.parts))
    task = await _wait_for(client, reply.task, url)
    context.state[key] = {"context_id": task.context_id, "task_id": task.id}
    said = list(task.status.message.parts) or _last_said(task)
    if task.status.state in _ASKING:
        return f"{NOT_DONE}{as_text(_answer(said))}"
    if task.status.state != _State.TASK_STATE_COMPLETED:
        state = _State.Name(task.status.state).removeprefix("TASK_STATE_").lower()
        raise PartlyDone(f"the task at {url} ended as {state}: {as_text(_answer(said))}")
    return _answer([part for artifact in task.artifacts for part in artifact.parts] or said)


def _last_said(task: a2a.Task) -> list[a2a.Part]:
    """The agent's latest message, which a later status with none moves to the task's history."""
    if task.history and task.history[-1].role == a2a.Role.ROLE_AGENT:
        return list(task.history[-1].parts)
    return []


def data_of(part: a2a.Part) -> Json:
    """Return a data part as JSON, restoring the integers that protobuf turns into floats."""
    return json.loads(
        MessageToJson(part.data), parse_float=lambda n: int(n[:-2]) if n[-2:] == ".0" else float(n)
    )


async def _connect(http: httpx.AsyncClient, url: str) -> Client:
    config = ClientConfig(
        httpx_client=http,
        streaming=False,
        polling=True,  # So that no request lasts as long as the task.
        supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
    )
    try:
        return ClientFactory(config).create(await _card(http, url))
    except (A2AError, ValueError) as error:
        raise ToolError(f"{url} has no agent card that can be used: {error}") from None


async def _card(http: httpx.AsyncClient, url: str) -> a2a.AgentCard:
    """Fetch the card below a URL, or else the one at its origin, which must be for that URL."""
    base = url.removesuffix(AGENT_CARD_WELL_KNOWN_PATH)
    try:
        return await A2ACardResolver(http, base).get_agent_card()
    except (A2AError, ToolHttpError) as failure:
        if base != url or _path(url) == "/":
            raise
        try:
            card = await A2ACardResolver(http, urljoin(url, "/")).get_agent_card()
        except (A2AError, ToolHttpError):
            raise failure from None
        places = [each.url for each in card.supported_interfaces]
        # On a host with several agents, a mistyped path must not reach the default one.
        if not any(_path(place).startswith(_path(url)) for place in places):
            others = ", ".join(places)[:300]
            raise ValueError(f"{failure}, and the card at its origin is for {others}") from None
        return card


def _path(url: str) -> str:
    return urlsplit(url).path.rstrip("/") + "/"


async def _if_asking(client: Client, task_id: str) -> str:
    with suppress(TaskNotFoundError):
        task = task_id and await client.get_task(a2a.GetTaskRequest(id=task_id))
        if task and task.status.state in _ASKING:
            return task_id
    return ""


async def _send(client: Client, message: a2a.Message) -> a2a.StreamResponse:
    try:
        (reply,) = [
            each async for each in client.send_message(a2a.SendMessageRequest(message=message))
        ]
    except UnsupportedOperationError:
        if not message.task_id:
            raise
        message.task_id = ""  # The task waits for someone else, such as an approver.
        return await _send(client, message)
    except (ParseError, ValueError, KeyError) as error:
        raise unanswered(ToolError(f"the reply is not A2A: {error}")) from None
    return reply


async def _wait_for(client: Client, task: a2a.Task, url: str) -> a2a.Task:
    pause = 0.05
    try:
        while task.status.state in _UNDER_WAY:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_S)
            task = await _poll(client, task.id)
    except asyncio.CancelledError:
        with suppress(A2AError, LegateError, TimeoutError):
            async with asyncio.timeout(_CANCEL_S):
                await client.cancel_task(a2a.CancelTaskRequest(id=task.id))
        raise
    except (A2AError, LegateError) as error:
        lost = ToolError(f"task {task.id} at {url} began, and cannot be followed: {error}")
        raise unanswered(lost) from None
    return task


async def _poll(client: Client, task_id: str) -> a2a.Task:
    """Fetch a task, retrying for long enough to outlast a restart of the remote server."""
    give_up = time.monotonic() + _RETRY_S
    while True:
        try:
            return await client.get_task(a2a.GetTaskRequest(id=task_id))
        except (ToolNetworkError, ToolTimeoutError, ToolHttpError) as error:
            refused = isinstance(error, ToolHttpError) and error.response.status_code < 429
            if refused or time.monotonic() > give_up:
                raise
        await asyncio.sleep(_LONGEST_PAUSE_S / 4)


def _answer(parts: list[a2a.Part]) -> Json:
    values = list(map(_value, parts))
    if len(values) == 1:
        return values[0]
    is_text = all(part.HasField("text") for part in parts)
    return ("" if is_text else "\n").join(map(as_text, values))  # A stream's pieces are parts.


def _value(part: a2a.Part) -> Json:
    match part.WhichOneof("content"):
        case "text":
            return part.text
        case "data":
            return data_of(part)
    return f"[file: {part.url or part.filename or part.media_type}]"
