"""Render a session's export as one HTML page, for an auditor.

The page is built as a tree of elements, so recorded text has no way to become markup.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from legate.application.views.descriptions import Description, describe
from legate.domain.attachments import Attachment, label
from legate.domain.media_types import PICTURES
from legate.domain.messages import NO_USAGE, Usage
from legate.domain.session import events as e
from legate.domain.values import Json, as_text
from legate.formatting.wording import dotted, utc
from legate.store.exports import Export
from legate.store.rows import Recorded, to_datetime

# Controls, and the characters that reorder text or hide it.
_UNSEEN = re.compile(
    r"([\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    r"\ud800-\udfff\U000e0000-\U000e007f])"
)


def render_html(export: Export) -> str:
    """Verify an export, and render it as a page that runs no script and loads nothing."""
    export.check("the export")
    events = export.recorded()
    css = files(__package__).joinpath("html_export.css").read_text("utf-8")
    allowed = base64.b64encode(hashlib.sha256(css.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{allowed}'; base-uri 'none'; form-action 'none'"
    )
    if export.attachments:
        policy += "; img-src data:"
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
        _tag("div", _link(r.seq), f" {decided.label} {decided.summary}")
        for r in events
        if isinstance(r.event, e.PendingDecided | e.PendingEndorsed | e.RunReleased)
        for decided in [describe(r.event, _actor(export, r))]
    ]
    return _table(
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
        }.items()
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
        event, seq, actor = recorded.event, recorded.seq, _actor(export, recorded)
        child = call = None
        if isinstance(event, e.RunStarted):
            turns += 1
            yield _tag("h2", f"Turn {turns} · {event.agent}, version {event.agent_version}")
        elif isinstance(event, e.StepEvent):
            # Parallel calls end in any order, so each later event of a call links to it.
            child, call = event.child, calls.get((event.run_id, event.address))
            if isinstance(event, e.ToolRequested):
                calls[event.run_id, event.address], call = seq, None
        described, inherited = describe(event, actor), "inherited" if recorded.inherited else ""
        article = _tag(
            "article",
            _tag(
                "header",
                _link(seq),
                _link(call, "call ") if call else None,
                _tag("bdi", dotted(child, described.note, described.took)),
                _tag("small", _tag("bdi", actor), " · ", dotted(_when(recorded), inherited)),
            ),
            *_content(described),
            *map(_figure, described.attachments),
            _tag("code", f"{exported.type} {exported.hash}", kind="hash"),
            kind=" ".join(filter(None, [described.kind, described.tone, inherited])),
            id=f"e{seq}",
        )
        article.tail = "\n"
        yield article


def _content(described: Description) -> Iterator[Element]:
    title, summary = described.label.capitalize(), described.summary
    if described.kind == "tool" and described.tone == "warn" and described.brief:
        title = f"{described.subject} {described.brief}"
    elif described.kind == "tool" and not summary.startswith(described.subject):
        title = f"{described.subject} {described.label}"
    yield _tag("p", _tag("strong", title), " ", _tag("bdi", summary), kind="text")
    details = [(name, fact) for name, fact in described.facts.items() if fact]
    sections = [
        (heading, value if isinstance(value, str) else _tag("code", _json(value)))
        for heading, value in described.sections or ()
        if as_text(value) != summary
    ]
    if details or sections:
        table = _table([*details, *sections])
        is_folded = described.kind == "minor"
        yield _tag("details", _tag("summary", "Data"), table) if is_folded else table


def _figure(attachment: Attachment) -> Element:
    """A picture is drawn. Any other file is only named, as opening it could run what it holds."""
    kind, picture = attachment.media_type, None
    if kind in PICTURES:
        source = f"data:{kind};base64,{base64.b64encode(attachment.data).decode()}"
        picture = Element("img", src=source, alt="The attached picture")
    digest = _tag("code", f"SHA-256 {attachment.digest}", kind="hash")
    return _tag("figure", picture, _tag("figcaption", _tag("bdi", label(attachment)), " ", digest))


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
    yield _table(
        [
            ("Public key", _tag("code", export.public_key)),
            ("Last hash", _tag("code", export.events[-1].hash)),
            ("Stream", _tag("code", export.stream_id)),
            ("Exported", export.exported_at),
        ]
    )


def _actor(export: Export, recorded: Recorded) -> str:
    return export.actors.get(recorded.actor_id, recorded.actor_id)


def _usage(usage: Usage) -> str:
    cost = "cost unknown"
    if usage.cost is not None:
        cost = "$" + f"{usage.cost:,.10f}".rstrip("0").removesuffix(".")
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out · {cost}"


def _when(recorded: Recorded) -> str:
    return utc(to_datetime(recorded.time))


def _json(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _link(seq: int, lead: str = "") -> Element:
    return _tag("a", f"{lead}#{seq}", href=f"#e{seq}")


def _table(rows: Iterable[tuple[str, str | Element | None]]) -> Element:
    given = [(name, value) for name, value in rows if value is not None]
    return _tag("dl", *(tag for k, v in given for tag in (_tag("dt", k), _tag("dd", v))))


def _tag(name: str, *children: str | Element | None, kind: str = "", **attributes: str) -> Element:
    """Make an element of the class `kind`. Invisible characters are shown as U+XXXX."""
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
