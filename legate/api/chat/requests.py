"""What a client may ask. Whatever would change the meaning of the reply is refused."""

from difflib import get_close_matches
from itertools import takewhile
from typing import Literal

from pydantic import BaseModel, Field

from legate.api.chat.errors import ChatError
from legate.api.chat.parts import Part
from legate.application.protocols.openai_chat import Chat
from legate.domain.attachments import checked
from legate.domain.messages import Message
from legate.domain.values import Json

_OWN_TOOLS = "an agent calls its own tools, on the server"
_OWN_FORMAT = "an agent's format is its `output_type`"
_GRAMMARS = (
    *("grammar", "json_schema", "structured_outputs"),
    *("guided_choice", "guided_grammar", "guided_json", "guided_regex"),
)
# For each, the values that ask for nothing, and why any other is refused. Tools that are only
# offered, limits on length and sampling are ignored: chat programs send those unasked.
_REFUSED: dict[str, tuple[list[Json], str]] = {
    "tool_choice": (["auto", "none"], f"{_OWN_TOOLS}, and cannot be made to call yours"),
    "function_call": (["auto", "none"], f"{_OWN_TOOLS}, and cannot be made to call yours"),
    "web_search_options": ([], _OWN_TOOLS),
    "n": ([1], "a run has one answer"),
    "stop": ([[], ""], "an answer is given whole"),
    "response_format": ([{"type": "text"}], _OWN_FORMAT),
    **{name: ([], _OWN_FORMAT) for name in _GRAMMARS},
    "modalities": ([["text"]], "an agent answers in text"),
    "audio": ([], "an agent answers in text"),
    "logprobs": ([False], "a run records none"),
    "top_logprobs": ([0], "a run records none"),
    "logit_bias": ([{}], "an agent may use several models"),
}


class _ChatMessage(BaseModel, strict=True):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None
    tool_calls: Json = None
    function_call: Json = None

    def message(self, place: str) -> Message:
        """Convert it. A system message becomes the user's, so it cannot change the instruction."""
        if self.role in ("tool", "function") or self.tool_calls or self.function_call:
            raise _unsupported(place, "a tool call or its result", _OWN_TOOLS)
        content = self.content or ""
        parts = content if isinstance(content, list) else [Part(type="text", text=content)]
        text = "\n".join(part.text for part in parts if part.type == "text")
        others = [part for part in parts if part.type != "text"]
        if self.role != "assistant":
            files = checked([part.attachment(place) for part in others])
            return Message(role="user", text=text, attachments=files)
        if others:
            what = f"an assistant's part of type {others[0].type[:40]!r}"
            raise _unsupported(place, what, "an agent answers in text")
        return Message(role="assistant", text=text)


class _StreamOptions(BaseModel, strict=True):
    include_usage: bool | None = None


class _User(BaseModel, strict=True):
    """A user as Open WebUI describes one."""

    id: str | int


class ChatRequest(BaseModel, strict=True, extra="allow"):
    model: str = Field(max_length=256)
    messages: list[_ChatMessage] = Field(min_length=1, max_length=10_000)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    user: str | int | _User | None = None
    safety_identifier: str | None = None
    session_id: str | None = None

    def chat(self) -> Chat:
        for name, value in (self.model_extra or {}).items():
            if why := _refusal(name[:100], value):
                raise _unsupported(name[:100], f"the parameter {name[:100]!r}", why)
        messages = [said.message(f"messages.{n}") for n, said in enumerate(self.messages)]
        roles = [said.role for said in self.messages]
        if roles[-1] == "assistant":
            why = "the last message must have the role user or system"
            raise ChatError(400, why, param="messages")
        after = list(takewhile(lambda role: role in ("system", "developer"), reversed(roles)))
        trailing = len(after) if roles[: len(roles) - len(after)][-1:] == ["user"] else 0
        user = self.user.id if isinstance(self.user, _User) else self.user
        user_id = (self.safety_identifier or None) if user in (None, "") else str(user)
        return Chat(self.model, messages, user_id, self.session_id, trailing)


def _refusal(name: str, value: Json) -> str | None:
    """Say why a parameter cannot be ignored, if it cannot."""
    if value is None:
        return None
    if name in _REFUSED:
        harmless, why = _REFUSED[name]
        return None if value in harmless else why
    # Ignored, a misspelling of one of these would put the message in another session.
    meant = get_close_matches(name.lower(), ("session_id", "safety_identifier"), 1, 0.8)
    return f"did you mean {meant[0]!r}?" if meant else None


def _unsupported(param: str, what: str, why: str) -> ChatError:
    return ChatError(400, f"{what} is not supported: {why}", "unsupported_parameter", param)
