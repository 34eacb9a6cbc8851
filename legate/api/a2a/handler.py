"""A2A's methods. The log stands in for the SDK's task store and queues, so tasks outlive a kill."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.helpers import new_text_part
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils import errors
from a2a.utils.task import validate_history_length, validate_page_size
from fastapi import Request, Response

from legate.application.protocols.a2a import Task
from legate.application.protocols.a2a_types import (
    ANSWER,
    artifact_of,
    message_of,
    status_of,
    task_of,
)
from legate.application.protocols.messages import Piece, Update, follow
from legate.application.results import Ticket
from legate.application.server.service import Service
from legate.domain.errors import (
    ConfigurationError,
    ConflictError,
    LegateError,
    NotFoundError,
    Overloaded,
    SerializationError,
)

_Event = a2a.Task | a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

_PAGE_SIZE = 50


async def respond(service: Service, agent: str, request: Request) -> Response:
    handler = _Handler(service, agent)
    response = await JsonRpcDispatcher(handler, enable_v0_3_compat=True).handle_requests(request)
    if handler.overloaded:  # JSON-RPC has no error that tells a client to try again.
        raise handler.overloaded
    return response


class _Handler(RequestHandler):
    def __init__(self, service: Service, agent: str) -> None:
        self._dispatcher = service.dispatcher
        self._tasks = service.a2a_tasks(agent)
        self.overloaded: Overloaded | None = None

    @validate_request_params
    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        options = params.configuration
        with _as_a2a_errors():
            kept = _history_length(options)
            async with aclosing(self._send(params)) as updates:
                ticket = await anext(updates)
                if not options.return_immediately:
                    _ = [each async for each in updates]
            return task_of(await self._task_at(ticket), kept)

    @validate_request_params
    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[_Event]:
        with _as_a2a_errors():
            kept = _history_length(params.configuration)
            async with aclosing(self._send(params)) as updates:
                task = await self._task_at(await anext(updates))
                async for event in self._events(task, updates, kept):
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[_Event]:
        with _as_a2a_errors():
            task = await asyncio.to_thread(self._tasks.get, params.id)
            if task.has_ended:
                raise errors.UnsupportedOperationError("the task has ended; get it instead")
            async with aclosing(follow(self._dispatcher, task.ticket)) as updates:
                async for event in self._events(task, updates, None):
                    yield event

    @validate_request_params
    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            task = await asyncio.to_thread(self._tasks.get, params.id)
            return task_of(task, _history_length(params))

    @validate_request_params
    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            task = await asyncio.to_thread(self._tasks.get, params.id)
            try:
                await self._dispatcher.cancel(task.ticket)
            except ConflictError:
                why = "has ended" if task.has_ended else "ends with a decision on its request"
                raise errors.TaskNotCancelableError(f"the task {why}") from None
            return task_of(await self._task_at(task.ticket))

    @validate_request_params
    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else _PAGE_SIZE
        validate_page_size(size)
        if not ((token := params.page_token or "0").isdecimal() and len(token) < 10):
            raise errors.InvalidParamsError("pageToken is the nextPageToken of the page before")
        with _as_a2a_errors():
            kept, start = _history_length(params), int(token)
            found = await asyncio.to_thread(self._tasks.recent, params.context_id or None)
        found = [task for task in found if _matches(status_of(task), params)]
        return a2a.ListTasksResponse(
            tasks=[task_of(task, kept) for task in found[start : start + size]],
            next_page_token=str(start + size) if found[start + size :] else "",
            page_size=size,
            total_size=len(found),
        )

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("there is only the one agent card")

    async def _send(self, params: a2a.SendMessageRequest) -> AsyncGenerator[Update, None]:
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        said = params.message
        ids = said.message_id, said.context_id or None, said.task_id or None
        try:
            async with aclosing(await self._tasks.send(message_of(said), *ids)) as updates:
                async for update in updates:
                    yield update
        except Overloaded as error:
            self.overloaded = error
            raise errors.UnsupportedOperationError(str(error)) from None

    async def _task_at(self, ticket: Update) -> Task:
        assert isinstance(ticket, Ticket)
        return await asyncio.to_thread(self._tasks.at, ticket)

    async def _events(
        self, task: Task, updates: AsyncGenerator[Update, None], history_length: int | None
    ) -> AsyncGenerator[_Event]:
        """Yield a task's events. The last chunk replaces the live text with the recorded answer."""
        yield task_of(task.as_begun(), history_length)
        ids: dict[str, Any] = {"task_id": task.id, "context_id": task.ticket.session_id}
        async for update in updates:
            if isinstance(update, Piece) and update.text:
                piece = a2a.Artifact(artifact_id=ANSWER, parts=[new_text_part(update.text)])
                yield a2a.TaskArtifactUpdateEvent(**ids, artifact=piece, append=not update.fresh)
            elif isinstance(update, Piece):  # A sign of life, or the SDK's client would give up.
                working = a2a.TaskStatus(state=a2a.TaskState.TASK_STATE_WORKING)
                yield a2a.TaskStatusUpdateEvent(**ids, status=working)
        task = await self._task_at(task.ticket)
        if answer := artifact_of(task):
            yield a2a.TaskArtifactUpdateEvent(**ids, artifact=answer, last_chunk=True)
        yield a2a.TaskStatusUpdateEvent(**ids, status=status_of(task))


def _history_length(
    params: a2a.SendMessageConfiguration | a2a.GetTaskRequest | a2a.ListTasksRequest,
) -> int | None:
    validate_history_length(params)
    return params.history_length if params.HasField("history_length") else None


def _matches(status: a2a.TaskStatus, filters: a2a.ListTasksRequest) -> bool:
    since = filters.status_timestamp_after.ToDatetime()
    return filters.status in (0, status.state) and status.timestamp.ToDatetime() >= since


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    try:
        yield
    except NotFoundError as error:
        raise errors.TaskNotFoundError(str(error)) from None
    except ConflictError as error:
        raise errors.UnsupportedOperationError(str(error)) from None
    except (ConfigurationError, SerializationError) as error:
        raise errors.InvalidParamsError(str(error)) from None
    except LegateError as error:
        raise errors.InternalError(str(error)) from None
