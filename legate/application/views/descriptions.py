"""The wording of each session event, for the CLI, the TUI, the web UI, exports and diffs.

To word a new type of event, add a case here. The interfaces only lay a `Description` out.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from pydantic import ValidationError

from legate.domain.attachments import Attachment, attachments_in, label
from legate.domain.events import TOPICS, DomainEvent, SessionErased
from legate.domain.session import events as e
from legate.domain.session.state import Change, as_changes
from legate.domain.values import Json, as_text
from legate.formatting import wording
from legate.formatting.wording import call_text, count, dotted, literal, short_id
from legate.projections.records import Event

Kind = Literal["agent", "model", "tool", "plan", "state", "note", "minor"]
Tone = Literal["", "good", "warn", "bad"]

_AWAITED: dict[e.PendingKind, str] = {
    "approval": "approval",
    "question": "an answer",
    "consent": "consent",
    "unknown_outcome": "a decision, as the outcome is unknown",
    "restored": "a decision, after a restore",
    "stalled": "code or a permission",
    "sleep": "its time",
}
_CHANGES = {
    "set": "{key} = {value}",
    "add": "{key} += {value}",
    "append": "{key} gains {value}",
    "delete": "{key} is deleted",
}
_GIVERS = {
    "person": ("given by a person", "a person, not by the tool"),
    "callback": ("given by a callback", "a callback, so the tool did not run"),
    "source": ("from the source", "the source session; the tool did not run"),
}
_RESULT_TONES: dict[str, Tone] = {"success": "", "refused": "warn", "deferred": "warn"}
_NOT_DETAILS = {"run_id", "path", "ordinal", "changes"}


class Section(NamedTuple):
    """A heading, and text or JSON data to show under it."""

    heading: str
    value: Json


@dataclass(frozen=True)
class Description:
    """How an event reads."""

    label: str
    """A word that leads the summary, such as `call` or `approved`."""
    summary: str = ""
    kind: Kind = "note"
    """What the event is about. Lists leave out `minor` events."""
    tone: Tone = ""
    subject: str = ""
    """The name of the agent, model, tool or callback."""
    note: str = ""
    """A few facts to put beside the summary."""
    took: str = ""
    brief: str | None = None
    """What follows the subject in a list of steps, if not the summary."""
    remarks: Sequence["Description"] = ()
    """Further lines, for a layout that has no room for the sections."""
    facts: Mapping[str, str | None] = field(default_factory=dict)
    sections: Sequence[Section] | None = None
    """The event's whole content. By default, `describe` makes a section of each field."""
    compared: str | None = None
    """The text that a diff compares, without times, ids or actors. None leaves the event out."""
    attachments: Sequence[Attachment] = ()
    """The files that came with it. Each has a remark too."""


def describe(event: DomainEvent, actor: str) -> Description:
    """Describe an event that `actor` caused."""
    found = (
        _model_event(event)
        or _tool_event(event, actor)
        or _strategy_event(event)
        or _run_event(event, actor)
        or _session_event(event, actor)
        or _unknown(event.topic, event.model_dump(mode="json"))
    )
    changes = [_change(each) for each in e.changes_in(event)]
    sections = [
        *(_fields(event) if found.sections is None else found.sections),
        *_sections({"State change": "\n".join(each.summary for each in changes)}),
    ]
    remarks = found.remarks if found.label == "state" else [*found.remarks, *changes]
    if not (files := _attachments(event)):
        return replace(found, remarks=remarks, sections=sections)
    remarks = [*(Description("attached", label(each)) for each in files), *remarks]
    named = (f"[attachment {each.digest[:16]}: {label(each)}]" for each in files)
    compared = found.compared if found.compared is None else "\n".join([found.compared, *named])
    return replace(found, remarks=remarks, sections=sections, attachments=files, compared=compared)


def _attachments(event: DomainEvent) -> tuple[Attachment, ...]:
    if isinstance(event, e.SessionStarted):
        return tuple(attachments_in(event.history))
    return event.attachments if isinstance(event, e.RunStarted | e.ToolFinished) else ()


def describe_public(event: Event) -> Description:
    """Describe an event as the API gives it. One from a newer server is shown as its data."""
    if kind := TOPICS.get(event.type):
        place = {"run_id": event.run_id, "path": event.path}
        fields = {name: value for name, value in place.items() if name in kind.model_fields}
        with suppress(ValidationError):
            return describe(kind.model_validate({**event.data, **fields}), event.actor)
    return _unknown(event.type, event.data)


def _model_event(event: DomainEvent) -> Description | None:
    match event:
        case e.ModelRequested():
            return Description("model", "is asked", "model", brief="", sections=())
        case e.ModelResponded(reply=reply):
            remarks = []
            if reply.calls and reply.text.strip():
                remarks.append(Description("says", reply.text, compared=reply.text))
            cut = "at the model's output limit" if reply.truncated else None
            if cut:
                remarks.append(Description("", f"cut off {cut}", tone="warn"))
            calls = [Section(f"Calls {call.name}", call.arguments) for call in reply.calls]
            sections = [*_sections({"Reply": reply.text, "Cut off": cut}), *calls]
            return _model_call(event, remarks, sections)
        case e.ModelFailed(error=error, retry_in=wait):
            failure = Description("error", error, tone="bad", compared=error)
            if wait is not None:
                note = f"waits {wording.duration(wait * 1000)}" if wait else ""
                failure = replace(failure, label="retry", tone="warn", note=note)
            return _model_call(event, [failure], _sections({"Error": error}))
        case e.ReplyRejected():
            return Description("rejected", event.reason, tone="warn")
        case e.MessageAdded(recovered=True):
            text = f"recovered {count(len(event.message.calls), 'call')}"
            return Description("note", f"{text} that the model wrote as text", tone="warn")
        case e.MessageAdded():
            return Description("message", "is added to the conversation", "minor")
        case e.OutputValidated():
            return Description("output", "fits its schema", "minor")
    return None


def _model_call(
    event: e.ModelResponded | e.ModelFailed, remarks: list[Description], sections: list[Section]
) -> Description:
    usage = event.usage
    tokens = wording.tokens(usage.input_tokens, usage.output_tokens)
    return Description(
        "model",
        event.model,
        "model",
        subject=event.model,
        note=dotted(tokens, None if usage.cost is None else wording.cost(usage.cost)),
        took=wording.duration(event.duration_ms),
        brief=tokens,
        remarks=remarks,
        sections=sections,
    )


def _tool_event(event: DomainEvent, actor: str) -> Description | None:
    match event:
        case e.StepStarted(tool=tool):
            sections = _sections({"Why": event.reason, "Error": event.error})
            step = Description(
                f"step {event.number}", tool, "tool", subject=tool, sections=sections
            )
            if event.error:
                return replace(
                    step, summary=f"{tool}: {event.error}", tone="bad", brief=event.error
                )
            if event.reused:
                text = "is not run again: an earlier plan made this call"
                return replace(step, summary=f"{tool} {text}", brief=text)
            return replace(step, brief="")
        case e.ToolRequested():
            return Description(
                "call",
                call_text(event.tool, event.arguments),
                "tool",
                subject=event.tool,
                note=dotted(event.server, None if event.effect == "read" else event.effect),
                brief=call_text("", event.arguments)[1:-1],
                facts={"Effect": event.effect, "MCP server": event.server},
                sections=[Section("Arguments", event.arguments)],
                compared=f"{event.tool} {as_text(event.arguments)}",
            )
        case e.ToolStarted(session=str(linked)):
            return Description("linked", f"session {linked}", "tool", brief="", sections=())
        case e.ToolStarted():
            return Description("started", "the tool runs", "tool", brief="")
        case e.PendingOpened(kind="sleep"):
            brief = f"sleeps {event.why}"
            return Description("sleeps", event.why, "tool", brief=brief, compared="sleep")
        case e.PendingOpened(expires_at=expires):
            is_unknown = event.kind == "unknown_outcome"
            return Description(
                "waits",
                f"the outcome is unknown: {event.why}" if is_unknown else event.why,
                "tool",
                "warn",
                subject=event.tool,
                brief=f"waits for {_AWAITED[event.kind]}",
                facts={"Request": event.id, "Expires": wording.utc(expires) if expires else None},
                sections=_sections({wording.PENDING_KINDS[event.kind]: event.why}),
                compared=f"{event.kind} of {event.tool}",
            )
        case e.PendingEndorsed():
            said = f"by {actor}{_edit(event)}, and waits for others"
            sections = _sections({"Reason": event.reason, **_versions(event)})
            brief = f"approved {said}"
            return Description("approved", said, "tool", "warn", brief=brief, sections=sections)
        case e.PendingDecided():
            given = _sections({"Reason": event.reason, "Given": event.result, "Error": event.error})
            decided = _decision(event, actor + _edit(event))
            if event.arguments is not None:
                given = [*given, *_sections(_versions(event))]
                decided = replace(decided, facts={f"{event.decision.capitalize()} by": actor})
            return replace(decided, kind="tool", sections=given, compared=event.decision)
        case e.ToolFinished():
            return _tool_result(event)
        case e.ToolDeferred():
            return Description("deferred", f"as {event.id}", "minor", sections=())
        case e.ToolJoined():
            text = f"the earlier call that waits as {event.id}"
            return Description("joins", text, "tool", sections=())
        case e.ToolCancelled():
            return Description("cancel", f"of the call {event.id}, by {actor}", tone="warn")
        case e.ToolDoubted():
            text = f"the next calls of {event.tool} ask first"
            return Description("held", text, tone="warn")
    return None


def _tool_result(event: e.ToolFinished) -> Description:
    succeeded, credentials = event.status == "success", ", ".join(event.credentials)
    text = as_text(event.result) if succeeded else event.error or event.status
    given, giver = _GIVERS.get(event.given_by or "", ("", ""))
    is_timed = not given and (succeeded or event.duration_ms)  # A stopped call has no duration.
    shortened = f"shortened to {count(len(event.shown or ''), 'character')} for the model"
    return Description(
        "result" if succeeded else event.status,
        text if text.strip() else literal(text),
        "tool",
        _RESULT_TONES.get(event.status, "bad"),
        subject=event.tool,
        note=dotted(credentials and f"with {credentials}", given),
        took=wording.duration(event.duration_ms) if is_timed else "",
        brief=given if succeeded else None,
        remarks=[Description("", shortened)] if event.shown else [],
        facts={"Credentials": credentials, "Given by": giver},
        sections=[
            Section("Result", event.result) if succeeded else Section("Error", text),
            *_sections(
                {
                    "What the model was told first": event.notice,
                    "What the model was shown": event.shown,
                }
            ),
        ],
        compared=event.text,
    )


def _edit(event: e.PendingEndorsed | e.PendingDecided) -> str:
    return "" if event.arguments is None else f", changed to {call_text('', event.arguments)}"


def _versions(event: e.PendingEndorsed | e.PendingDecided) -> dict[str, Json]:
    return {"Arguments before": event.replaces, "Arguments approved": event.arguments}


def _decision(event: e.PendingDecided | e.RunReleased, actor: str) -> Description:
    decision = event.decision
    if decision == "expired":  # The actor only resumed the run, and decided nothing.
        return Description(decision, "no one decided in time", tone="bad")
    if decision == "woken":
        return Description(decision, "the sleep is over")
    if decision == "settled":
        return Description(decision, "the call ended after its time-out", tone="good")
    return Description(
        decision,
        f"by {actor}: {event.reason}" if event.reason else f"by {actor}",
        tone="bad" if decision == "denied" else "good",
        brief=f"{decision} by {actor}",
        facts={f"{decision.capitalize()} by": actor},
    )


def _strategy_event(event: DomainEvent) -> Description | None:
    match event:
        case e.PlanMade():
            return _plan(event)
        case e.TemplateEvaluated(error=str(error)):
            return Description("error", f"{event.key}: {error}", "plan", "bad")
        case e.TemplateEvaluated(condition=str(condition)):
            return Description("check", f"{'yes' if event.value else 'no'}: {condition}", "plan")
        case e.TemplateEvaluated():
            return Description("template", event.key, "minor")
        case e.ContextAssembled():
            text = ", ".join(each.source for each in event.fragments) or "none"
            if event.left_out:
                text += f"; left out: {', '.join(each.source for each in event.left_out)}"
            used = [Section(dotted(f.source, f.tier, f.reason), f.text) for f in event.fragments]
            left_out = "\n".join(f"{each.source}: {each.reason}" for each in event.left_out)
            return Description(
                "context", text, "plan", sections=used + _sections({"Left out": left_out})
            )
        case e.HistoryCompacted():
            text = f"of the first {count(event.upto, 'message')}: {event.summary}"
            return Description("summary", text, sections=[Section("Summary", event.summary)])
        case e.CallbackFinished():
            return _callback(event)
    return None


def _plan(event: e.PlanMade) -> Description:
    plan, remarks, steps = event.plan, [], {}
    for number, step in enumerate(plan.steps, 1):
        call, lead = call_text(step.tool, step.arguments), f"{number}. "
        remarks.append(Description("", lead + call, "tool"))
        if step.reason:
            remarks.append(Description("", " " * len(lead) + step.reason))
        steps[f"Step {number}"] = f"{call}\n{step.reason}".strip()
    text = count(len(plan.steps), "step") if plan.steps else "answer with no steps"
    return Description(
        "plan",
        f"{text}, then plan again" if plan.more else text,
        "plan",
        remarks=remarks,
        sections=_sections({**steps, "Answer": plan.answer}),
        compared=", ".join(step.tool for step in plan.steps) or None,
    )


def _callback(event: e.CallbackFinished) -> Description:
    outcome = ""
    if event.error is not None:
        outcome = f"failed: {event.error}"
    elif event.system is not None:
        outcome = "gave another request"
    elif event.reply:
        outcome = f"gave {event.reply.text or 'calls of its own'}"
    elif event.value is not None:
        outcome = f"gave {as_text(event.value)}"
    text = f"{event.hook} {outcome}".strip()
    return Description(
        "callback",
        text,
        tone="bad" if event.error is not None else "warn" if outcome else "",
        subject=event.hook,
        brief=outcome,
        compared=text if event.error or event.value is not None else None,
    )


def _run_event(event: DomainEvent, actor: str) -> Description | None:
    match event:
        case e.RunQueued():
            return Description("queued", event.input, "minor")
        case e.RunRefused():
            return Description("refused", f"a message for {event.agent}: {event.error}", tone="bad")
        case e.RunStarted(follows=e.FollowUp(call=call)):
            text = f"of {call_text(call.name, call.arguments)}"
            facts = {"Version": str(event.agent_version), "By": actor}
            followed = Description("follow-up", text, "agent", subject=event.agent, facts=facts)
            return replace(followed, sections=(), compared=text)
        case e.RunStarted():
            return Description(
                "user",
                event.input,
                "agent",
                subject=event.agent,
                brief="",
                facts={"Version": str(event.agent_version), "By": actor},
                sections=[Section("Input", event.input), *_sections({"Notice": event.notice})],
                compared=event.input,
            )
        case e.ChildStarted(agent=agent):
            label = "" if agent.rpartition(".")[2] == event.label else event.label
            child = Description("agent", agent, "agent", subject=agent, note=label, brief=label)
            return replace(child, sections=_sections({"Input": event.input}), compared=agent)
        case e.ChildFinished():
            return replace(_outcome(event), subject=event.agent, note=event.agent)
        case e.RunFinished():
            return _outcome(event)
        case e.RunSuspended():
            text = event.needs or "the run is suspended"
            return Description("paused", text, tone="warn", sections=())
        case e.RunStalled():
            return Description("stalled", f"in the inbox as {event.id}", "minor", sections=())
        case e.RunResumed():
            return Description("resumed", f"by {actor}", sections=())
        case e.RunHeld():
            return Description("held", wording.HELD, tone="warn")
        case e.RunReleased():
            return replace(_decision(event, actor), brief=None)
        case e.CancelRequested():
            return Description("cancel", f"requested by {actor}", tone="warn")
        case e.RunStopped():
            return Description("stopped", dotted(event.reason, event.detail), tone="warn")
    return None


def _outcome(event: e.RunFinished | e.ChildFinished) -> Description:
    effort = wording.BEST_EFFORT.get(event.best_effort or "")
    sections = _sections({"Answer": event.answer, "Error": event.error, "Best effort": effort})
    if event.status == "success":
        text = as_text(event.answer)
        remarks = [Description("", f"best effort: {effort}", tone="warn")] if effort else []
        answer = Description("answer", text, "agent", "good", brief="", remarks=remarks)
        return replace(answer, sections=sections, compared=text)
    if event.status == "incomplete":
        text = as_text(event.answer)
        why = Description("", f"incomplete: {event.error}", tone="warn")
        answer = Description("answer", text, "agent", "warn", brief="", remarks=[why])
        return replace(answer, sections=sections, compared=f"Incomplete: {text}")
    text = event.error or event.status
    end = Description("stopped", text, "agent", "warn", sections=sections)
    end = replace(end, label="failed", tone="bad") if event.status == "error" else end
    return replace(end, compared=f"Error: {text}")


def _session_event(event: DomainEvent, actor: str) -> Description | None:
    match event:
        case e.SessionStarted():
            state = [_change(each) for each in as_changes(event.state)]
            return Description("session", "is started", "minor", remarks=state)
        case e.SessionAssigned():
            return Description("assigned", f"to user {event.user_id}, by {actor}", "state")
        case e.ContentStored():
            return Description("stored", "definitions and prompts", "minor")
        case e.SessionForked():
            text = dotted(
                f"from {short_id(event.source)} at event {event.at}, by {actor}",
                "writes are allowed" if event.allow_writes else "writes need approval",
                "identical calls are answered from the source" if event.recorded_tools else None,
            )
            return Description("forked", text, "state", facts={"By": actor})
        case e.SessionImported():
            text = f"from an export of {short_id(event.source)} signed by {event.signer[:16]}…"
            return Description("imported", f"by {actor}, {text}", "state", facts={"By": actor})
        case SessionErased():
            return Description("erased", f"by {actor}", tone="bad")
        case e.OutputStored():
            return _state_changes(event.changes)
        case e.StateChanged():
            changed = _state_changes(event.changes)
            note = f"set by {actor}, for the next run"
            compared = "; ".join(each.summary for each in (changed, *changed.remarks))
            brief, facts = dotted(changed.brief, note), {"By": actor, "Applies": "to the next run"}
            return replace(changed, note=note, brief=brief, facts=facts, compared=compared)
        case e.StateClashed() | e.ScopeClashed():
            other = "step" if isinstance(event, e.StateClashed) else "session"
            text = f"{', '.join(event.keys)}: the unseen change of another {other} is overwritten"
            return Description("clash", text, "state", "warn")
    return None


def _state_changes(changes: Sequence[Change]) -> Description:
    first, *rest = map(_change, changes) if changes else [Description("state", "no change")]
    return replace(first, brief=", ".join(each.key for each in changes), remarks=rest)


def _change(change: Change) -> Description:
    text = _CHANGES[change.op].format(key=change.key, value=literal(change.value))
    return Description("state", text, "state")


def _unknown(topic: str, data: Mapping[str, Json]) -> Description:
    return Description("event", f"{topic} {literal(data)}")


def _fields(event: DomainEvent) -> Iterable[Section]:
    fields = event.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_DETAILS)
    return _sections({name.replace("_", " ").capitalize(): v for name, v in fields.items()})


def _sections(values: Mapping[str, Json]) -> list[Section]:
    """Make a section of each value that is not empty."""
    return [Section(name, value) for name, value in values.items() if value not in (None, "", [])]
