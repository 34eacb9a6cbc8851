"""Histories as sessions leave them: with failed turns, summaries, plans and other models' calls."""

from hypothesis import strategies as st

from legate.domain.attachments import Attachment
from legate.domain.messages import Message, ToolCall

PNG = Attachment(b"\x89PNG\r\n\x1a\n picture", "image/png", "photo.png")
PDF = Attachment(b"%PDF-1.4 document", "application/pdf", "report")
WAV = Attachment(b"RIFF\0\0\0\0WAVE sound", "audio/wav", "note.wav")

TEXTS = st.sampled_from(["Hello.", "Größe 🙂", "", " \n", '{"a": 1}', "```"])
CALLS = st.builds(
    ToolCall,
    name=st.sampled_from(["add", "files.read", ""]),
    arguments=st.sampled_from([{}, {"a": 1}, '{"cut']),
    id=st.sampled_from(["", "call_0_4_0", "call00000", "functions.add:0", "toolu_" + "x" * 70]),
)
_ELSEWHERE = st.sampled_from(
    [
        None,
        {"anthropic": {"model": "claude", "parts": []}},
        {"gemini": {"model": "other", "parts": [{"kind": "call", "signature": "c2ln"}]}},
        {"openai": {"model": "other", "message": {"reasoning_details": [{"text": "Hmm."}]}}},
        {"openai-responses": {"model": "other", "items": [{"type": "reasoning", "id": "rs_1"}]}},
    ]
)


def histories(files=(), replies=()):
    """Lists of messages. `files` may be attached, and `replies` are the model's own messages."""
    attached = st.lists(st.sampled_from(files), max_size=2).map(tuple) if files else st.just(())
    user = st.builds(Message, role=st.just("user"), text=TEXTS, attachments=attached)
    foreign = st.builds(
        Message,
        role=st.just("assistant"),
        text=TEXTS,
        calls=st.lists(CALLS, max_size=3).map(tuple),
        opaque=_ELSEWHERE,
    )

    @st.composite
    def exchange(draw):
        said = draw(foreign | st.sampled_from(replies) if replies else foreign)
        results = [
            Message(
                role="tool",
                tool=made.name,
                call_id=made.id,
                text=draw(TEXTS),
                is_error=draw(st.booleans()),
                attachments=draw(attached),
            )
            for made in said.calls
        ]
        return [said, *results]

    @st.composite
    def history(draw):
        steps = draw(st.lists(user.map(lambda one: [one]) | exchange(), min_size=1, max_size=6))
        messages = [message for step in steps for message in step]
        # A callback may cut a history anywhere, even between a call and its result.
        if draw(st.integers(0, 3)) == 3:
            del messages[draw(st.integers(0, len(messages) - 1))]
        return messages

    return history()
