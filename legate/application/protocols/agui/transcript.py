"""What an end user sees of a session. Whatever is not picked out here stays on the server."""

import re
from collections.abc import Collection

from ag_ui import core as ui

from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.values import Json, as_text, to_json
from legate.store.rows import Recorded

Message = ui.UserMessage | ui.AssistantMessage | ui.ToolMessage

# Not a scope's key, nor one of Legate's own, such as `skill.NAME` with a skill's instructions.
_PUBLIC_KEY = re.compile(r"(?!_)[\w-]+")


class Transcript:
    """A session's events as AG-UI messages, whose ids are the same for every reader.

    `actor_id` is who the user's commands are recorded for. Only the `shown_tools` have their
    arguments and results told.
    """

    def __init__(self, actor_id: str, shown_tools: Collection[str]) -> None:
        self.session = Session()
        self.messages: list[Message] = []
        self.reply_id: str | None = None
        """The id for the model's latest reply, while that may yet become a message."""
        self.is_writing = False
        """True while the model writes that reply."""
        self.ending: e.RunFinished | e.RunRefused | None = None
        """How the latest run ended, unless another has begun."""
        self._actor_id = actor_id
        self._shown_tools = shown_tools
        self._calls: dict[e.Path, ui.AssistantMessage] = {}
        self._questions: set[str] = set()
        self._outputs: set[str] = set()
        self._failures: list[tuple[str, str]] = []

    @property
    def state(self) -> dict[str, Json]:
        """The session's own keys, less the private ones and those that hold agents' answers."""
        return {
            key: value
            for key, value in self.session.state.items()
            if _PUBLIC_KEY.fullmatch(key) and key not in self._outputs
        }

    def take(self, recorded: Recorded) -> Message | None:
        """Take the session's next event, and return the message that it adds, if any."""
        self.session.evolve(recorded.event)
        return self._add(self._message(recorded) or self._question_or_answer(recorded))

    def take_linked(self, recorded: Recorded) -> Message | None:
        """The same for a delegated task, of which only questions and their answers are seen."""
        return self._add(self._question_or_answer(recorded))

    def answer_of(self, end: e.RunFinished) -> Json:
        """A run's answer, less the errors that a parallel agent quotes for its failed children."""
        return self._without_errors(end.answer) if end.best_effort else end.answer

    def _without_errors(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._without_errors(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._without_errors(each) for each in value]
        if not isinstance(value, str):
            return value
        for agent, error in reversed(self._failures):  # A parent's error quotes its child's.
            value = value.replace(f"{agent} failed: {error}", f"{agent} failed.")
        for agent, _ in self._failures:  # A callback may have reworded the error.
            value = re.sub(rf"(?s)({re.escape(agent)} failed): .*?(?=\n\n|\Z)", r"\1.", value)
        return value

    def _add(self, message: Message | None) -> Message | None:
        if isinstance(message, ui.ToolMessage):  # A result goes right after its call.
            ids = [each.id for each in self.messages]
            self.messages.insert(ids.index(message.tool_call_id) + 1, message)
        elif message:
            self.messages.append(message)
        return message

    def _message(self, recorded: Recorded) -> Message | None:
        event = recorded.event
        if not isinstance(event, e.RunEvent):
            return None
        id = f"{event.run_id}-{recorded.seq}"
        match event:
            case e.RunQueued(message_id=str(message_id)):
                files = [{"name": a.name, "mimeType": a.media_type} for a in event.attachments]
                metadata = {"attachments": files} if files else None
                return ui.UserMessage(id=message_id, content=event.input, metadata=metadata)
            case e.RunStarted():
                self.ending, self._calls = None, {}
            case e.RunRefused():
                self.ending = event
            case e.OutputStored():
                self._outputs.update(change.key for change in event.changes)
            case e.ChildFinished(status="error", error=str(error)):
                self._failures.append((event.agent, error))
            case e.ModelRequested(path=()):
                self.reply_id, self.is_writing = id, True
            case e.ModelResponded(path=(), reply=reply):
                self.is_writing = False
                if reply.calls and reply.text.strip() and not self._screens_replies:
                    return ui.AssistantMessage(id=self._end_reply() or id, content=reply.text)
            case e.ModelFailed(path=()) | e.RunSuspended():
                self._end_reply()
            case e.RunResumed():  # The reply that a crash cut off is asked for again.
                self.reply_id = id if self.is_writing else None
            case e.ToolRequested(child=None, effect=str()):
                self._end_reply()
                return self._call(id, event)
            case e.ToolFinished() if call := self._calls.pop(event.address, None):
                return ui.ToolMessage(id=id, tool_call_id=call.id, content=self._result(event))
            case e.RunFinished():
                self.ending, id = event, self._end_reply() or id
                if event.status in e.ANSWERED:
                    return ui.AssistantMessage(id=id, content=as_text(self.answer_of(event)))
        return None

    def _question_or_answer(self, recorded: Recorded) -> Message | None:
        match recorded.event:
            case e.PendingOpened(kind="question", id=id, arguments={"question": question}):
                self._questions.add(id)
                return ui.AssistantMessage(id=f"{id}-question", content=as_text(question))
            case e.PendingDecided(decision="resolved", id=id, result=result):
                if id in self._questions and recorded.actor_id == self._actor_id:
                    return ui.UserMessage(id=answer_id(id), content=as_text(result))
        return None

    def _end_reply(self) -> str | None:
        id, self.reply_id, self.is_writing = self.reply_id, None, False
        return id

    def _call(self, id: str, event: e.ToolRequested) -> ui.AssistantMessage:
        arguments = to_json(event.arguments) if self._shows(event.tool) else "{}"
        call = ui.ToolCall(id=id, function=ui.FunctionCall(name=event.tool, arguments=arguments))
        self._calls[event.address] = ui.AssistantMessage(id=id, tool_calls=[call])
        return self._calls[event.address]

    def _result(self, event: e.ToolFinished) -> str:
        """An error's text is never told: it may quote a server, a rule or an approver."""
        outcome: dict[str, Json] = {"status": event.status}
        if event.status == "success" and self._shows(event.tool):
            outcome["result"] = event.result
        return to_json(outcome)

    def _shows(self, tool: str) -> bool:
        """A callback may replace a result, or an answer that repeats it, after it is recorded."""
        run = self.session.run
        return tool in self._shown_tools and bool(run and not run.started.screens)

    @property
    def _screens_replies(self) -> bool:
        run = self.session.run
        return not run or not {"after_model", "after_agent"}.isdisjoint(run.started.screens)


def answer_id(question_id: str) -> str:
    return f"{question_id}-answer"
