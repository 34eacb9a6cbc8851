"""Convert between runs and the A2A SDK's types. It needs the `a2a` extra."""

from a2a import types as a2a
from a2a.helpers import new_data_part, new_text_part
from a2a.utils.errors import ContentTypeNotSupportedError

from legate.application.protocols.a2a import Task
from legate.application.protocols.messages import words_of
from legate.application.results import Result
from legate.domain.attachments import Attachment, from_data_url
from legate.domain.messages import Message
from legate.domain.session.events import ANSWERED
from legate.domain.values import as_text, canonical
from legate.tools.http.remote_agents import data_of

ANSWER = "answer"

_STATES = {
    "queued": a2a.TaskState.TASK_STATE_SUBMITTED,
    "running": a2a.TaskState.TASK_STATE_WORKING,
    "success": a2a.TaskState.TASK_STATE_COMPLETED,
    "incomplete": a2a.TaskState.TASK_STATE_FAILED,
    "error": a2a.TaskState.TASK_STATE_FAILED,
    "cancelled": a2a.TaskState.TASK_STATE_CANCELED,
    "suspended": a2a.TaskState.TASK_STATE_INPUT_REQUIRED,
}


def message_of(message: a2a.Message) -> Message:
    texts, files = [], []
    for part in message.parts:
        match part.WhichOneof("content"):
            case "text":
                texts.append(part.text)
            case "data":
                texts.append(as_text(data_of(part)))
            case "raw":
                files.append(Attachment(part.raw, part.media_type or None, part.filename))
            case "url" if part.url.startswith("data:"):
                files.append(from_data_url(part.url, part.filename))
            case _:
                raise ContentTypeNotSupportedError(
                    "agents read text, data and a file's bytes; a file's URL is never fetched"
                )
    return Message(role="user", text="\n".join(texts), attachments=tuple(files))


def task_of(task: Task, history_length: int | None = None) -> a2a.Task:
    history = (
        [] if history_length == 0 else [_message(task, "input", a2a.Role.ROLE_USER, task.input)]
    )
    return a2a.Task(
        id=task.id,
        context_id=task.ticket.session_id,
        status=status_of(task),
        artifacts=filter(None, [artifact_of(task)]),
        history=history,
        metadata={"session_id": task.ticket.session_id, "run_id": task.ticket.run_id},
    )


def status_of(task: Task) -> a2a.TaskStatus:
    status, result = a2a.TaskStatus(state=_STATES[task.status], timestamp=task.time), task.result
    if result and not result.success:
        why = result.error_message if result.status == "incomplete" else None
        said = _message(task, "status", a2a.Role.ROLE_AGENT, why or words_of(result))
        status.message.CopyFrom(said)
        if any(request.kind == "consent" for request in result.pending):
            status.state = a2a.TaskState.TASK_STATE_AUTH_REQUIRED
        elif result.is_asleep:  # It needs no input.
            status.state = a2a.TaskState.TASK_STATE_WORKING
    return status


def artifact_of(task: Task) -> a2a.Artifact | None:
    if not (task.result and task.result.status in ANSWERED):
        return None
    marks = {"best_effort": task.result.best_effort} if task.result.best_effort else None
    return a2a.Artifact(artifact_id=ANSWER, name=ANSWER, parts=[_part(task.result)], metadata=marks)


def _part(result: Result) -> a2a.Part:
    answer = canonical(result.answer, "the answer")
    return new_text_part(answer) if isinstance(answer, str) else new_data_part(answer)


def _message(task: Task, label: str, role: a2a.Role, text: str) -> a2a.Message:
    return a2a.Message(
        message_id=f"{task.ticket.run_id}-{label}",
        context_id=task.ticket.session_id,
        task_id=task.id,
        role=role,
        parts=[new_text_part(text)],
    )
