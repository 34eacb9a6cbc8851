"""`legate session request`."""

from typing import TYPE_CHECKING, Annotated

from legate.cli.app import open_backend
from legate.cli.options import SessionId, argument
from legate.cli.render.terminal import out
from legate.formatting import wording

if TYPE_CHECKING:
    from legate.application.views.request_context import RequestContext
    from legate.domain.messages import Request


def request(
    session_id: SessionId, seq: Annotated[int, argument("SEQ", "The number of a `model` line.")]
) -> None:
    """Show exactly what a model was asked, what that was made of, and what was left out."""
    with open_backend() as app:
        found = app.sessions.request(session_id, seq)
        context = app.sessions.context(session_id, seq)
        if out.as_json:
            out.json(
                {name: getattr(found, name) for name in found.__slots__} | {"context": context}
            )
        else:
            _print_request(found)
            _print_context(context)


def _print_context(context: "RequestContext") -> None:
    window = f", in a window of {context.window:,}" if context.window else ""
    titles = f"made of about {wording.count(context.tokens, 'token')}{window}", "left out"
    for title, fragments in zip(titles, (context.fragments, context.left_out), strict=True):
        if fragments:
            out.line()
            out.line((title, "bold"))
        for each in fragments:
            why = f"  {each.reason}" if each.reason else ""
            out.line(f"  {each.tier:<9} {each.tokens:>7,}  {each.source}", (why, "dim"))


def _print_request(request: "Request") -> None:
    from legate.domain.attachments import note

    def section(title: str, *texts: str) -> None:
        if any(texts):
            out.line()
            out.line((title, "bold"))
            for line in "\n".join(filter(None, texts)).split("\n"):
                out.text(f"  {line}" if line else "")

    temperature = request.temperature is not None and f"temperature {request.temperature:g}"
    settings = request.settings.model_dump(mode="json", exclude_defaults=True).items()
    others = (f"{key} {wording.literal(value)}" for key, value in settings)
    out.line((wording.dotted(request.model, temperature or None, *others), "bold"))
    section("system", request.system)
    for tool in request.tools:
        section(f"tool {tool.name}", tool.description, wording.literal(tool.parameters))
    if request.output_schema is not None:
        section("output schema", wording.literal(request.output_schema))
    for message in request.messages:
        calls = [wording.call_text(call.name, call.arguments) for call in message.calls]
        title = f"result of {message.tool}" if message.role == "tool" else message.role
        files = list(map(note, message.attachments))
        section(title, message.text or ("" if calls or files else "(empty)"), *files, *calls)
