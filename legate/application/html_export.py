"""An export as one page for an auditor.

The page is built as a tree of elements, so recorded text has no way to become markup.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from legate.domain import events as e
from legate.domain.messages import NO_USAGE, Usage
from legate.domain.state import Change
from legate.domain.values import Json, as_text
from legate.store.exports import Export
from legate.store.rows import Recorded, to_datetime

Facts = Mapping[str, str | Element | None]

# Controls, and the characters that reorder text or hide it.
_UNSEEN = re.compile(
    r"([\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    r"\ud800-\udfff\U000e0000-\U000e007f])"
)
_OUTCOMES = {
    "success": ("Result of", "call"),
    "error": ("Error from", "bad"),
    "refused": ("Not run:", "warn"),
    "unknown": ("Unknown outcome of", "bad"),
}
_AWAITED = {
    "consent": "consent",
    "approval": "approval",
    "question": "an answer",
    "unknown_outcome": "a decision",
}
_GIVERS = {
    "callback": "a callback, so the tool did not run",
    "person": "a person, not by the tool",
    "source": "the source session; it did not run",
}


@dataclass
class _Entry:
    """How an event reads. `folded` is data that most readers will not need."""

    title: str
    tone: str = "minor"
    text: str | Element = ""
    facts: Facts = field(default_factory=dict)
    folded: Json = None


def render_html(export: Export) -> str:
    """One self-contained page that runs no script and loads nothing."""
    export.check("the export")
    events = export.recorded()
    css = files(__package__).joinpath("html_export.css").read_text("utf-8")
    allowed = base64.b64encode(hashlib.sha256(css.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{allowed}'; base-uri 'none'; form-action 'none'"
    )
    title, name = Element("title"), f"Session {export.session_id}"
    title.text = _UNSEEN.sub(lambda match: _spelled(match[0]), name)
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": policy}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        title,
        _tag("style", css),
    )
    body = _tag(
        "body",
        _tag("h1", name),
        _summary(export, events),
        *_record(export, events),
        *_proof(export),
    )
    page = tostring(_tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{page}\n"


def _summary(export: Export, events: Sequence[Recorded]) -> Element:
    started = events[0].event
    assert isinstance(started, e.SessionStarted)
    calls = [r for r in events if isinstance(r.event, e.ModelResponded | e.ModelFailed)]
    usage = sum((getattr(r.event, "usage", NO_USAGE) for r in calls if not r.inherited), NO_USAGE)
    runs = [r.event for r in events if isinstance(r.event, e.RunStarted)]
    copies = [r.event for r in events if isinstance(r.event, e.SessionCopied)]
    inherited = sum(r.inherited for r in events)
    decisions = [
        _tag("div", _link(r.seq), f" {r.event.decision}{_decider(r.event, export, r)}")
        for r in events
        if isinstance(r.event, e.PendingDecided)
    ]
    return _facts(
        {
            "Agent": ", ".join(dict.fromkeys([started.agent, *(run.agent for run in runs)])),
            "Application": started.app_name,
            "User": started.user_id,
            "Actors": ", ".join(sorted(set(export.actors.values()))),
            "Time": f"{_when(events[0])} to {_when(events[-1])}",
            "Status": _status(events),
            "Record": f"turns: {len(runs):,} · events: {len(events):,}",
            "Copy of": f"session {copies[-1].source}; events 1 to {inherited:,} are inherited, "
            "and count for no usage here"
            if copies
            else None,
            "Usage": _usage(usage),
            "Decisions": _tag("div", *decisions) if decisions else None,
            "Signed by": _tag("code", export.public_key),
        }
    )


def _status(events: Sequence[Recorded]) -> str:
    for recorded in reversed(events):
        match recorded.event:
            case e.RunFinished(status=status):
                return status
            case e.RunSuspended():
                return "suspended"
            case e.RunStarted() | e.RunResumed():
                return "unfinished"
    return "new"


def _record(export: Export, events: Sequence[Recorded]) -> Iterator[Element]:
    turns = 0
    calls: dict[tuple[str, e.Path], int] = {}
    yield _tag("h2", "Start")
    for recorded, exported in zip(events, export.events, strict=True):
        event, seq = recorded.event, recorded.seq
        if isinstance(event, e.RunStarted):
            turns += 1
            yield _tag("h2", f"Turn {turns} · {event.agent}, version {event.agent_version}")
        entry = _entry(event)
        if isinstance(event, e.StepEvent) and event.child:
            entry.title = f"{event.child} · {entry.title}"
        if isinstance(event, e.PendingDecided):
            entry.title += _decider(event, export, recorded)
        # Parallel calls end in any order, so each later event of a call points to it.
        call = calls.get((event.run_id, event.address)) if isinstance(event, e.StepEvent) else None
        if isinstance(event, e.ToolRequested):
            calls[event.run_id, event.address], call = seq, None
        by = [_actor(export, recorded), _when(recorded), *["inherited"] * recorded.inherited]
        article = _tag(
            "article",
            _tag(
                "header",
                _link(seq),
                _tag("strong", entry.title),
                _link(call, "call ") if call else None,
                _tag("small", _tag("bdi", by[0]), " · ", " · ".join(by[1:])),
            ),
            _tag("p", entry.text, kind="text", dir="auto") if entry.text != "" else None,
            _facts(entry.facts) if any(v is not None for v in entry.facts.values()) else None,
            _tag("details", _tag("summary", "Data"), _tag("pre", _json(entry.folded)))
            if entry.folded
            else None,
            _tag("code", f"{exported.type} {exported.hash}", kind="hash"),
            kind=entry.tone + " inherited" * recorded.inherited,
            id=f"e{seq}",
        )
        article.tail = "\n"
        yield article


def _entry(event: e.DomainEvent) -> _Entry:
    data = event.model_dump(mode="json", exclude_defaults=True, exclude={"run_id"})
    match event:
        case e.SessionStarted():
            return _Entry("Session started", facts={"State": _code(event.state or None)})
        case e.ContentStored():
            return _Entry("Definitions and prompts stored", folded=event.value)
        case e.RunStarted():
            return _Entry("User", "user", event.input, _changes(event.changes))
        case e.ModelRequested():
            return _Entry("Model asked")
        case e.ModelResponded():
            title = f"{event.model} replied · {_usage(event.usage)}"
            cut = "at the model's output limit" if event.reply.truncated else None
            return _Entry(title, text=event.reply.text, facts={"Cut off": cut})
        case e.ModelFailed():
            return _Entry(f"{event.model} failed", "bad", event.error)
        case e.ReplyRejected():
            return _Entry("Reply rejected", "warn", event.reason)
        case e.PlanMade():
            steps = enumerate(event.plan.steps, 1)
            lines = (f"{n}. {s.tool} {as_text(s.arguments)} {s.reason}" for n, s in steps)
            return _Entry("Plan made", text="\n".join(lines))
        case e.ToolRequested():
            facts: Facts = {"Arguments": _code(event.arguments), "Effect": event.effect}
            return _Entry(f"Call of {event.tool}", "call", facts=facts)
        case e.ToolStarted():
            return _Entry("Tool started", facts={"Linked session": event.session})
        case e.PendingOpened():
            expires = _utc(event.expires_at) if event.expires_at else None
            title = f"{event.tool} waits for {_AWAITED[event.kind]}"
            return _Entry(title, "warn", event.why, {"Request": event.id, "Expires": expires})
        case e.PendingDecided():
            tone = "bad" if event.decision in ("denied", "expired") else "good"
            facts = {"Reason": event.reason or None, "Result": _code(event.result)}
            return _Entry(event.decision.title(), tone, facts={**facts, "Error": event.error})
        case e.ToolFinished():
            lead, tone = _OUTCOMES[event.status]
            result = (
                event.result if isinstance(event.result, str) else _tag("code", _json(event.result))
            )
            facts = {"Given by": _GIVERS.get(event.given_by or ""), **_changes(event.changes)}
            shown = event.shown and {"shown to the model": event.shown}
            said = result if event.error is None else event.error
            return _Entry(f"{lead} {event.tool}", tone, said, facts, shown)
        case e.ChildStarted():
            return _Entry(
                f"Agent {event.agent} started",
                "user",
                event.input or "",
                {"As": event.label or None},
            )
        case e.ChildFinished(status="success"):
            return _Entry(
                f"Agent {event.agent} answered",
                "good",
                as_text(event.answer),
                {"Error": event.error},
            )
        case e.ChildFinished():
            return _Entry(f"Agent {event.agent} did not finish", "bad", event.error or event.status)
        case e.ContextAssembled():
            return _Entry("Context", text=event.message.text if event.fragments else "none")
        case e.HistoryCompacted():
            return _Entry(f"Summary of the first {event.upto:,} messages", text=event.summary)
        case e.TemplateEvaluated():
            return _Entry(f"Evaluated {event.key}", text=event.error or as_text(event.value))
        case e.CallbackFinished():
            facts = {"Gave": _code(event.value), **_changes(event.changes)}
            title, tone = f"Callback {event.hook} of {event.agent}", "bad" if event.error else ""
            return _Entry(
                title,
                tone,
                event.error or "",
                facts,
                data if event.reply or event.messages else None,
            )
        case e.OutputStored():
            return _Entry("Answer stored", facts=_changes(event.changes))
        case e.StateClashed() | e.ScopeClashed():
            return _Entry("An unseen change of state is overwritten", "warn", ", ".join(event.keys))
        case e.RunSuspended():
            return _Entry("Run suspended", text=event.needs or "")
        case e.RunResumed():
            return _Entry("Run resumed")
        case e.CancelRequested():
            return _Entry("Cancel requested", "warn")
        case e.RunStopped():
            return _Entry(f"Run stopped: {event.reason}", "warn", event.detail)
        case e.RunFinished(status="success"):
            effort = event.best_effort and event.best_effort.replace("_", " ")
            return _Entry("Answer", "answer", as_text(event.answer), {"Best effort": effort})
        case e.RunFinished():
            title = "Run failed" if event.status == "error" else f"Run {event.status}"
            return _Entry(title, "bad", event.error or "")
        case e.StateChanged():
            return _Entry("State changed", "warn", facts=_changes(event.changes))
        case e.SessionForked():
            facts = {
                "Source hash": _tag("code", event.source_hash),
                "Writes": "allowed" if event.allow_writes else "need approval",
            }
            return _Entry(
                f"Forked from {event.source} at event {event.at}", "warn", "", facts, data
            )
        case e.SessionImported():
            facts = {
                "Source hash": _tag("code", event.source_hash),
                "Signed by": _tag("code", event.signer),
            }
            return _Entry(f"Imported from an export of {event.source}", "warn", facts=facts)
    return _Entry(event.topic.replace(".", " ").capitalize(), folded=data)


def _proof(export: Export) -> Iterator[Element]:
    yield _tag("h2", "How to verify")
    yield _tag(
        "p",
        "This page is for reading. It proves nothing by itself, as anyone can edit it. The proof "
        "is the session's signed JSON export, in which each event's hash covers its content and "
        "the hash before. Get that file, and get the public key from the store's owner by a way "
        "that you trust. This command needs no database:",
    )
    yield _tag("pre", "legate audit verify session.json --public-key KEY")
    yield _tag("p", "The file's events, hashes and key must then be those on this page.")
    yield _facts(
        {
            "Public key": _tag("code", export.public_key),
            "Last hash": _tag("code", export.events[-1].hash),
            "Stream": _tag("code", export.stream_id),
            "Exported": export.exported_at,
        }
    )


def _actor(export: Export, recorded: Recorded) -> str:
    return export.actors.get(recorded.actor_id, recorded.actor_id)


def _decider(event: e.PendingDecided, export: Export, recorded: Recorded) -> str:
    """Whoever resumed the run only came upon an expiry."""
    return "" if event.decision == "expired" else f" by {_actor(export, recorded)}"


def _usage(usage: Usage) -> str:
    cost = "cost unknown"
    if usage.cost is not None:
        cost = "$" + f"{usage.cost:,.10f}".rstrip("0").removesuffix(".")
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out · {cost}"


def _changes(changes: Sequence[Change]) -> Facts:
    lines = (f"{c.op} {c.key}" + f" {_json(c.value)}" * (c.op != "delete") for c in changes)
    return {"State": _tag("code", "\n".join(lines)) if changes else None}


def _when(recorded: Recorded) -> str:
    return _utc(to_datetime(recorded.time))


def _utc(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def _json(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _code(value: Json) -> Element | None:
    return None if value is None else _tag("code", _json(value))


def _link(seq: int, lead: str = "") -> Element:
    return _tag("a", f"{lead}#{seq}", href=f"#e{seq}")


def _facts(facts: Facts) -> Element:
    given = [(name, value) for name, value in facts.items() if value is not None]
    return _tag("dl", *(tag for k, v in given for tag in (_tag("dt", k), _tag("dd", v))))


def _tag(name: str, *children: str | Element | None, kind: str = "", **attributes: str) -> Element:
    """An element of the class `kind`. Characters that would not be seen are spelled and marked."""
    element = Element(name, {"class": kind} if kind else {}, **attributes)
    for child in children:
        for part in _visible(child) if isinstance(child, str) else [child]:
            if isinstance(part, Element):
                element.append(part)
            elif part and len(element):
                element[-1].tail = (element[-1].tail or "") + part
            elif part:
                element.text = (element.text or "") + part
    return element


def _visible(text: str) -> list[str | Element | None]:
    parts = _UNSEEN.split(text.replace("\r\n", "\n"))
    return [_tag("mark", _spelled(part)) if n % 2 else part for n, part in enumerate(parts)]


def _spelled(character: str) -> str:
    return f"U+{ord(character):04X}"
