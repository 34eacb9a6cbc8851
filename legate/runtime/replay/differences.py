"""How a replayed step differs from the recorded one, in a line and as a diff."""

import difflib
import json
from collections.abc import Sequence

from legate.domain.attachments import note
from legate.domain.messages import Message, Request
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ModelRequested, RunEvent, RunFinished
from legate.domain.values import Json, as_text
from legate.runtime.journal import Diverged

_MAX_DIFF_LINES = 200
_MAX_QUOTE_CHARS = 60
_ORDER = "order of tools"

Sections = dict[str, list[str]]


def explain_difference(session: Session, diverged: Diverged) -> tuple[str, str]:
    recorded, wanted = diverged.recorded, diverged.wanted
    before, after = _sections(session, recorded), _sections(session, wanted)
    if diverged.changed:
        name, old, new = diverged.changed
        before, after, wanted = {name: old.splitlines()}, {name: new.splitlines()}, recorded
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    if changed != [_ORDER]:  # It changes with any tool that comes or goes.
        changed = [name for name in changed if name != _ORDER]
    lines = [
        line
        for name in changed
        for line in difflib.unified_diff(
            before.get(name, []),
            after.get(name, []),
            f"recorded {name}",
            f"now {name}",
            n=1,
            lineterm="",
        )
    ]
    if not wanted or wanted.topic != recorded.topic:
        instead = wanted.topic if wanted else "another step"
        cause = f"{recorded.topic} was recorded, but {instead} comes now"
    elif changed:
        cause = _cause(changed[0], before.get(changed[0]), after.get(changed[0]))
    else:
        cause = "the request is not the recorded one, in a part that a provider keeps opaque"
    return cause, "\n".join(lines[:_MAX_DIFF_LINES]) or cause


def _cause(section: str, before: list[str] | None, after: list[str] | None) -> str:
    if before is None or after is None:
        return f"{section}: {'added' if before is None else 'removed'}"
    if section == "messages":  # Their words differ from one session to the next.
        return "messages: the model would see another conversation"
    old, new = " ".join(before).split(), " ".join(after).split()
    if old == new:
        return f"{section}: its spacing differs"
    for _ in ("start", "end"):
        same = next(
            (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
            min(len(old), len(new)),
        )
        old, new = old[same:][::-1], new[same:][::-1]
    return f"{section}: {_quote(old)} is now {_quote(new)}"


def _quote(words: list[str]) -> str:
    return repr(" ".join(words)[:_MAX_QUOTE_CHARS]) if words else "nothing"


def _sections(session: Session, event: RunEvent | None) -> Sections:
    """An event as named lists of lines, with its references written out."""
    if isinstance(event, ModelRequested):
        return _request(session.request(event))
    if not (event and session.run):
        return {}
    fields = event.model_dump(mode="json", exclude={"run_id", "conversation"})
    sections = {event.topic: _json(fields)}
    if isinstance(event, RunFinished):
        sections["messages"] = _messages(session.run.expand(event.conversation))
    return sections


def _request(request: Request) -> Sections:
    return {
        "model": [request.model],
        "temperature": [str(request.temperature)],
        "model settings": _json(request.settings.model_dump(exclude_defaults=True)),
        "system prompt": request.system.split("\n"),
        **{f"tool {tool.name}": _json(tool.model_dump()) for tool in request.tools},
        _ORDER: [tool.name for tool in request.tools],
        "output schema": _json(request.output_schema),
        "messages": _messages(request.messages),
    }


def _messages(messages: Sequence[Message]) -> list[str]:
    lines: list[str] = []
    for message in messages:
        calls = [f"{call.name} {as_text(call.arguments)}" for call in message.calls]
        said = *message.text.splitlines(), *map(note, message.attachments), *calls
        lines += (f"{message.role}: {line}" for line in said)
    return lines


def _json(value: Json) -> list[str]:
    return json.dumps(value, indent=1, ensure_ascii=False).splitlines()
