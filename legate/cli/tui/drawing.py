"""Recorded text as things to draw. None of it is ever read as markup or as a control."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from rich.console import Group, RenderableType
from rich.markdown import Markdown
from rich.padding import Padding
from rich.text import Text

from legate.application.browsing import Browser, Closeup
from legate.application.conversations import Said, conversation_of
from legate.application.step_details import facts_of, parts_of, took
from legate.application.step_labels import label_of
from legate.application.turns import Step, Turn
from legate.cli.layout import moment
from legate.cli.terminal import one_line
from legate.domain import wording
from legate.domain.messages import Request
from legate.domain.text import exact, safe
from legate.projections.records import Pending

_MAX_CHARS = 20_000
_MESSAGES = 20
_COLOURS = {
    "agent": "magenta",
    "model": "blue",
    "tool": "cyan",
    "plan": "magenta",
    "state": "magenta",
    "warn": "yellow",
    "bad": "red",
}
# HTML would vanish, and an entity could spell a control.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["entity", "image"])


def plain(text: str, style: str = "") -> Text:
    cut = f"\n… and {len(text) - _MAX_CHARS:,} more characters" * (len(text) > _MAX_CHARS)
    return Text(safe(text[:_MAX_CHARS]) + cut, style)


def line(text: str, style: str = "") -> Text:
    return Text(one_line(text[:300]), style, no_wrap=True, overflow="ellipsis")


def step_line(step: Step, depth: int = 0) -> Text:
    label, drawn = label_of(step), line("  " * depth)
    drawn.append("● ", _COLOURS.get(label.tone) or _COLOURS.get(label.kind, "dim"))
    drawn.append(line(label.title))
    return drawn.append(line(f"  {wording.dotted(took(step), label.note)}", "dim"))


def exchange(turn: Turn) -> RenderableType:
    """A turn as the chat shows it."""
    calls = [step for step in turn.steps if label_of(step).kind in ("tool", "agent")]
    items = [(said.seq, _said(said)) for said in conversation_of(turn)]
    items += [(step.seq, step_line(step, step.depth + 1)) for step in calls]
    return Group(*(drawn for _, drawn in sorted(items, key=lambda item: item[0])))


def question(text: str) -> Text:
    return Text("› ", "bold cyan").append(plain(text))  # noqa: RUF001


def detail(closeup: Closeup, browser: Browser) -> RenderableType:
    step = closeup.step
    facts = [f"{name} {value}" for name, value in facts_of(step, closeup.turn, browser).items()]
    seqs = ", ".join(str(recorded.seq) for recorded in step.events)
    parts = [(heading, wording.pretty(value)) for heading, value in parts_of(step)]
    parts += _request(closeup.request) if closeup.request else []
    parts += [("The session's state after it", wording.pretty(closeup.state))] * bool(closeup.state)
    drawn = [plain(label_of(step).title, "bold"), plain(wording.dotted(f"#{seqs}", *facts), "dim")]
    for heading, text in parts:
        drawn += [plain(f"\n{heading}", "bold cyan"), plain(text)]
    return Group(*drawn)


def request_text(request: Pending) -> Text:
    """Whole, with nothing invisible in it."""
    title = f"{wording.PENDING_KINDS[request.kind]}: {request.tool}"
    drawn = plain(title, "").append("\n")
    drawn.stylize("bold")
    drawn.append(plain(f"{request.why} · session {wording.short_id(request.session_id)}\n", "dim"))
    given = request.arguments
    for name, value in given.items() if isinstance(given, dict) else [("arguments", given)]:
        drawn.append("\n" + exact(f"{name} = {wording.literal(value)}"))
    if request.url:
        drawn.append(plain(f"\n\nTo consent, open {request.url}"))
    if request.expires_at:
        tense = "expired" if request.has_expired else "expires"
        drawn.append(f"\n\nIt {tense} at {moment(request.expires_at)}.", "yellow")
    return drawn


def _said(said: Said) -> RenderableType:
    if said.role == "user":
        return question(said.text)
    style = {"aside": "dim", "error": "red"}.get(said.role, "")
    text = plain(said.text, style)
    if said.role != "answer":
        return Padding(text, (0, 0, 0, 2))
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    markdown.parsed = _PARSER.parse(text.plain)
    return Padding(markdown, (0, 0, 0, 2))


def _request(request: Request) -> Iterator[tuple[str, str]]:
    earlier = max(len(request.messages) - _MESSAGES, 0)
    left_out = f"; `legate session request` shows the first {earlier:,}" * bool(earlier)
    tools = ", ".join(tool.name for tool in request.tools)
    summary = wording.dotted(wording.count(len(request.messages), "message") + left_out, tools)
    yield f"Request to {request.model}", summary
    if request.system:
        yield "system", request.system
    for message in request.messages[earlier:]:
        calls = [wording.call_text(call.name, call.arguments) for call in message.calls]
        text = "\n".join(filter(None, [message.text, *calls]))
        yield wording.dotted(message.role, message.tool), text
