"""What a stream leaves out of a run's events, since a callback may yet replace it."""

from collections.abc import Collection

from legate.domain.agent.definition import Hook
from legate.domain.session import events as e
from legate.domain.values import Json
from legate.projections.records import Event

_ANSWERS: dict[str, dict[str, Json]] = {
    e.ModelRequested.topic: {"messages": []},
    e.ReplyRejected.topic: {"reason": ""},
    e.OutputValidated.topic: {"value": None},
    e.ChildStarted.topic: {"input": None},
    e.ChildFinished.topic: {"answer": None, "attachments": []},
    e.TemplateEvaluated.topic: {"value": None},
    e.ToolDeferred.topic: {"earlier": {}},
    e.RunStarted.topic: {"follows": None},
    e.OutputStored.topic: {"changes": []},
    e.CallbackFinished.topic: {"value": None, "reply": None, "messages": [], "rewrite": None},
    # A delegate's or a tool agent's answer.
    e.ToolFinished.topic: {"result": None, "shown": None, "attachments": []},
}
_RESULTS = (e.ModelRequested.topic, e.ToolFinished.topic, e.CallbackFinished.topic)


def redacted(event: Event, screens: Collection[Hook]) -> Event:
    """The event without the drafts of an answer, and the results, that these hooks screen."""
    if not screens:
        return event
    data, answers = event.data, bool({"after_model", "after_agent"}.intersection(screens))
    # A delegate's answer is the result of its caller's tool.
    answers |= event.type == e.ChildFinished.topic or any(isinstance(k, str) for k in event.path)
    if answers and event.type == e.ModelResponded.topic:
        blanks = {"reply": data["reply"] | {"text": "", "calls": [], "opaque": None}}
    elif answers and event.type == e.PlanMade.topic:
        blanks = {"plan": data["plan"] | {"answer": None}}
    else:
        blanks = _ANSWERS.get(event.type, {}) if answers or event.type in _RESULTS else {}
    return event.model_copy(update={"data": data | blanks}) if blanks else event
