"""Messages, arguments and results as span attributes, for traces that capture content."""

from legate.application.telemetry.spans import Attributes, Span
from legate.domain.messages import Message
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.values import Json, as_text, to_json


def content_of(span: Span, session: Session) -> Attributes:
    """Return a span's content attributes. `session` is as of the end of the span's run."""
    found: Attributes = {}
    match opened := span.opened.event:
        case e.RunStarted() | e.ChildStarted() if opened.input is not None:
            found["gen_ai.input.messages"] = to_json(
                [_message(Message(role="user", text=opened.input))]
            )
        case e.ModelRequested():
            request = session.request(opened)
            found["gen_ai.system_instructions"] = to_json([_text(request.system)])
            found["gen_ai.input.messages"] = to_json([_message(each) for each in request.messages])
        case e.ToolRequested():
            found["gen_ai.tool.call.arguments"] = as_text(opened.arguments)
    match closed := span.closed and span.closed.event:
        case e.RunFinished(status="success") | e.ChildFinished(status="success") if not span.error:
            answer = Message(role="assistant", text=as_text(closed.answer))
            found["gen_ai.output.messages"] = _output(answer, "stop")
        case e.RunFinished(status="incomplete"):
            answer = Message(role="assistant", text=as_text(closed.answer))
            found["gen_ai.output.messages"] = _output(answer, "length")
        case e.ModelResponded(reply=reply):
            reason = "length" if reply.truncated else "tool_call" if reply.calls else "stop"
            found["gen_ai.output.messages"] = _output(closed.message, reason)
        case e.ToolFinished(status="success"):
            found["gen_ai.tool.call.result"] = closed.text
    return found


def _output(message: Message, reason: str) -> str:
    return to_json([_message(message) | {"finish_reason": reason}])


def _message(message: Message) -> dict[str, Json]:
    if message.role == "tool":
        result = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [result]}
    calls = [{"type": "tool_call", **call.model_dump()} for call in message.calls]
    return {"role": message.role, "parts": [_text(message.text), *calls] if message.text else calls}


def _text(content: str) -> dict[str, Json]:
    return {"type": "text", "content": content}
