"""A step in one line, as the web and the terminal UI list it."""

from typing import Literal, NamedTuple

from legate.application.turns import Step
from legate.domain import events as e
from legate.domain import wording
from legate.domain.values import as_text
from legate.domain.wording import count, dotted, short_id

Kind = Literal["agent", "model", "tool", "plan", "state", "note", "minor"]
Tone = Literal["", "open", "warn", "bad"]

_TONES: dict[str, Tone] = {"success": "", "error": "bad", "unknown": "bad"}
_AWAITED = {
    "approval": "waits for approval",
    "question": "waits for an answer",
    "consent": "waits for consent",
    "unknown_outcome": "outcome unknown",
}


class Label(NamedTuple):
    """A `minor` step is bookkeeping. One that is `open` has no outcome yet."""

    kind: Kind
    title: str
    note: str = ""
    tone: Tone = ""


def label_of(step: Step) -> Label:
    last = step.events[-1].event
    if isinstance(last, e.RunStarted | e.RunFinished):
        return _agent(step.latest(e.RunStarted), step.latest(e.RunFinished))
    if isinstance(last, e.ChildStarted | e.ChildFinished):
        return _agent(step.latest(e.ChildStarted), step.latest(e.ChildFinished))
    if isinstance(last, e.ModelResponded):
        used = wording.tokens(last.usage.input_tokens, last.usage.output_tokens)
        cut = last.reply.truncated
        return Label("model", last.model, dotted("cut off" * cut, used), "warn" if cut else "")
    if isinstance(last, e.ModelFailed):
        return Label("model", last.model, last.error, "bad" if last.retry_in is None else "warn")
    if step.latest(e.ModelRequested):
        stopped = isinstance(last, e.RunStopped)
        return Label("model", "model", "no reply" * stopped, "warn" if stopped else "open")
    return _call(step) or _note(last)


def _agent(
    started: e.RunStarted | e.ChildStarted | None, finished: e.RunFinished | e.ChildFinished | None
) -> Label:
    name = started.agent if started else getattr(finished, "agent", "run")
    label = getattr(started, "label", "")
    label = "" if name.rpartition(".")[2] == label else label
    if not finished:
        return Label("agent", name, label, "open")
    if finished.status != "success":
        tone = _TONES.get(finished.status, "warn")
        return Label("agent", name, dotted(label, finished.error or finished.status), tone)
    if finished.best_effort:
        return Label("agent", name, dotted(label, "best effort"), "warn")
    return Label("agent", name, label)


def _call(step: Step) -> Label | None:
    planned, request = step.latest(e.StepStarted), step.latest(e.ToolRequested)
    named = (getattr(recorded.event, "tool", None) for recorded in step.events)
    if (tool := next(filter(None, named), None)) is None:
        return None
    title = f"{planned.number}. {tool}" if planned else tool
    match step.events[-1].event:
        case e.StepStarted(error=str(error)):
            return Label("tool", title, error, "bad")
        case e.StepStarted(reused=True):
            return Label("tool", title, "done by an earlier plan")
        case e.PendingOpened(kind=kind):
            return Label("tool", title, _AWAITED[kind], "warn")
        case e.ToolFinished(status=status, error=error) if status != "success":
            return Label("tool", title, error or status, _TONES.get(status, "warn"))
    decided, finished = step.latest(e.PendingDecided), step.latest(e.ToolFinished)
    given_by = wording.GIVEN_BY.get(finished.given_by or "") if finished else None
    arguments = wording.call_text("", request.arguments)[1:-1] if request else ""
    note = dotted(given_by or (decided.decision if decided else None), arguments)
    return Label("tool", title, note, "" if finished else "open")


def _note(event: e.DomainEvent) -> Label:
    match event:
        case e.PlanMade(plan=plan):
            return Label("plan", "plan", count(len(plan.steps), "step"))
        case e.ReplyRejected():
            return Label("note", "reply rejected", event.reason, "warn")
        case e.MessageAdded(recovered=True):
            return Label("note", "calls recovered", "the model wrote them as text", "warn")
        case e.TemplateEvaluated(error=str(error)):
            return Label("plan", event.key, error, "bad")
        case e.TemplateEvaluated(condition=str(condition)):
            return Label("plan", "check", f"{'yes' if event.value else 'no'}: {condition}")
        case e.ContextAssembled():
            left_out = f"{len(event.left_out):,} left out" * bool(event.left_out)
            return Label(
                "plan", "context", dotted(count(len(event.fragments), "fragment"), left_out)
            )
        case e.HistoryCompacted():
            return Label("note", "summarised", f"the first {count(event.upto, 'message')}")
        case e.CallbackFinished():
            said = event.error or ("" if event.value is None else f"gave {as_text(event.value)}")
            return Label("note", event.hook, said, "bad" if event.error else "")
        case e.OutputStored() | e.StateChanged():
            return Label("state", "state", ", ".join(change.key for change in event.changes))
        case e.StateClashed() | e.ScopeClashed():
            return Label("state", "unseen change overwritten", ", ".join(event.keys), "warn")
        case e.RunStopped():
            return Label("note", f"stopped: {event.reason}", event.detail, "warn")
        case e.RunSuspended(needs=str(needs)):
            return Label("note", "suspended", needs, "warn")
        case e.RunResumed():
            return Label("note", "resumed")
        case e.CancelRequested():
            return Label("note", "cancel requested", "", "warn")
        case e.RunRefused():
            return Label("note", "message refused", event.error, "bad")
        case e.SessionForked():
            return Label("note", "forked", f"from {short_id(event.source)} at event {event.at}")
        case e.SessionImported():
            return Label("note", "imported", f"from an export of {short_id(event.source)}")
    return Label("minor", event.topic.replace(".", " "))
