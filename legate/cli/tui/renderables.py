"""Turn recorded text into Rich renderables, without reading it as markup or controls."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from rich.console import Group, RenderableType
from rich.markdown import Markdown
from rich.padding import Padding
from rich.text import Text

from legate.application.views.browser import StepDetail
from legate.application.views.steps import facts_of, label_of, sections_of, took
from legate.application.views.timeline import StepView, TurnView
from legate.application.views.transcript import ChatMessage, conversation_of
from legate.cli.render.pending import argument_lines, expiry_text, fact_lines
from legate.cli.render.terminal import one_line
from legate.domain.attachments import note
from legate.domain.messages import Request
from legate.formatting import wording
from legate.formatting.text import safe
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
    extra = len(text) - _MAX_CHARS
    cut = f"\n… and {extra:,} more characters" if extra > 0 else ""
    return Text(safe(text[:_MAX_CHARS]) + cut, style)


def line(text: str, style: str = "") -> Text:
    return Text(one_line(text[:300]), style, no_wrap=True, overflow="ellipsis")


def step_line(step: StepView, depth: int = 0) -> Text:
    label, drawn = label_of(step), line("  " * depth)
    drawn.append("● ", _COLOURS.get(label.tone) or _COLOURS.get(label.kind, "dim"))
    drawn.append(line(label.title))
    return drawn.append(line(f"  {wording.dotted(took(step), label.note)}", "dim"))


def turn_text(turn: TurnView) -> RenderableType:
    """A turn as the chat shows it."""
    calls = [step for step in turn.steps if label_of(step).kind in ("tool", "agent")]
    items = [(said.seq, _message(said)) for said in conversation_of(turn)]
    items += [(step.seq, step_line(step, step.depth + 1)) for step in calls]
    return Group(*(drawn for _, drawn in sorted(items, key=lambda item: item[0])))


def user_text(text: str) -> Text:
    return Text("› ", "bold cyan").append(plain(text))  # noqa: RUF001


def detail(step_detail: StepDetail) -> RenderableType:
    step = step_detail.step
    facts = [f"{name} {value}" for name, value in facts_of(step, step_detail.turn).items()]
    seqs = ", ".join(str(recorded.seq) for recorded in step.events)
    parts = [(heading, wording.pretty(value)) for heading, value in sections_of(step)]
    parts += _request(step_detail.request) if step_detail.request else []
    if step_detail.state:
        parts.append(("The session's state after it", wording.pretty(step_detail.state)))
    drawn = [plain(label_of(step).title, "bold"), plain(wording.dotted(f"#{seqs}", *facts), "dim")]
    for heading, text in parts:
        drawn += [plain(f"\n{heading}", "bold cyan"), plain(text)]
    return Group(*drawn)


def request_text(request: Pending) -> Text:
    """A pending request in full, with invisible characters escaped."""
    title = f"{wording.PENDING_KINDS[request.kind]}: {request.tool}"
    drawn = plain(title, "").append("\n")
    drawn.stylize("bold")
    drawn.append(plain(f"{request.why} · session {wording.short_id(request.session_id)}\n", "dim"))
    for argument in argument_lines(request):
        drawn.append(f"\n{argument}")
    for fact in fact_lines(request):
        drawn.append(f"\n\n{fact}")
    if request.url:
        drawn.append(plain(f"\n\nTo consent, open {request.url}"))
    if request.expires_at:
        drawn.append(f"\n\n{expiry_text(request)}", "yellow")
    return drawn


def _message(said: ChatMessage) -> RenderableType:
    words = "\n".join(filter(None, [said.text, *map(note, said.attachments)]))
    if said.role == "user":
        return user_text(words)
    style = {"aside": "dim", "error": "red"}.get(said.role, "")
    text = plain(words, style)
    if said.role != "answer":
        return Padding(text, (0, 0, 0, 2))
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    markdown.parsed = _PARSER.parse(text.plain)
    return Padding(markdown, (0, 0, 0, 2))


def _request(request: Request) -> Iterator[tuple[str, str]]:
    earlier = max(len(request.messages) - _MESSAGES, 0)
    left_out = f"; `legate session request` shows the first {earlier:,}" if earlier else ""
    tools = ", ".join(tool.name for tool in request.tools)
    summary = wording.dotted(wording.count(len(request.messages), "message") + left_out, tools)
    yield f"Request to {request.model}", summary
    if request.system:
        yield "system", request.system
    for message in request.messages[earlier:]:
        calls = [wording.call_text(call.name, call.arguments) for call in message.calls]
        text = "\n".join(filter(None, [message.text, *calls]))
        yield wording.dotted(message.role, message.tool), text
