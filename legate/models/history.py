"""Mend a conversation into one that strict servers accept. The log keeps it as it was."""

import re
from collections.abc import Iterator, Sequence

from legate.domain.messages import Message, ToolCall
from legate.domain.values import as_text

_GO_ON = Message(role="user", text="Continue.")
_RESULTS_SEEN = Message(role="assistant", text="I have the results.")


def paired(messages: Sequence[Message]) -> list[Message]:
    """Give each call one result, and drop empty replies. A result of no call becomes text."""
    mended: list[Message] = []
    unanswered: list[ToolCall] = []
    for message in messages:
        if message.role != "tool":
            mended += map(_missing_result, unanswered)
            unanswered = list(message.calls)
            if message.role == "user" or message.calls or message.text.strip():
                mended.append(message)
        elif unanswered:
            mended.append(message.model_copy(update={"tool": unanswered.pop(0).name}))
        else:
            mended.append(_result_as_text(message, None))
    return [*mended, *map(_missing_result, unanswered)]


def without_calls(messages: Sequence[Message]) -> list[Message]:
    """Turn calls and results into text, for a request that declares no tools.

    A call is told beside its result, since a model would imitate one in its own turn.
    """
    told: list[Message] = []
    calls: Iterator[ToolCall] = iter(())
    for message in paired(messages):
        if message.role == "tool":
            told.append(_result_as_text(message, next(calls)))
        elif message.calls:
            calls = iter(message.calls)
            if message.text.strip():
                told.append(Message(role="assistant", text=message.text))
        else:
            told.append(message)
    return told


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Make the user and the assistant take turns, with files on the user's messages alone.

    The user is first, the assistant is not last, and only the assistant follows a result.
    """
    return taking_turns(files_after_results(paired(messages)), reply_to_results=True)


def taking_turns(messages: Sequence[Message], reply_to_results: bool) -> list[Message]:
    """Join neighbours of one role. `reply_to_results` lets no user's message follow a result."""
    turns: list[Message] = []
    for message in messages:
        previous = turns[-1].role if turns else None
        if message.role == previous != "tool":
            turns[-1] = _joined(turns[-1], message)
        elif reply_to_results and (previous, message.role) == ("tool", "user"):
            turns += [_RESULTS_SEEN, message]
        else:
            turns.append(message)
    return [_with_content(turn) for turn in between_user_turns(turns)]


def between_user_turns(messages: Sequence[Message]) -> list[Message]:
    """Add a user's message where the assistant's would be the first or the last."""
    before = [] if messages and messages[0].role == "user" else [_GO_ON]
    after = [_GO_ON] if messages and messages[-1].role == "assistant" else []
    return [*before, *messages, *after]


def files_after_results(messages: Sequence[Message], kept: Sequence[str] = ()) -> list[Message]:
    """Move results' files to a user's message after them, unless their media type is `kept`."""
    moved: list[Message] = []
    waiting: list[Message] = []
    for message in messages:
        if message.role != "tool":
            moved += [*waiting, message]
            waiting = []
        elif files := tuple(file for file in message.attachments if file.media_type not in kept):
            staying = tuple(file for file in message.attachments if file.media_type in kept)
            text = f"{message.text}\n\n(The files of this result follow.)".lstrip()
            moved.append(message.model_copy(update={"text": text, "attachments": staying}))
            about = f"The tool {message.tool} returned these files."
            waiting.append(Message(role="user", text=about, attachments=files))
        else:
            moved.append(message)
    return moved + waiting


def _missing_result(call: ToolCall) -> Message:
    text = "No result was recorded for this call."
    return Message(role="tool", tool=call.name, call_id=call.id, text=text, is_error=True)


def _result_as_text(result: Message, call: ToolCall | None) -> Message:
    # No result can close this fence, and so pass for the user's words.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", result.text))])
    given = f", called with {as_text(call.arguments)}," if call else ""
    outcome = "failed" if result.is_error else "returned"
    text = f"The tool {result.tool}{given} {outcome}:\n{fence}\n{result.text}\n{fence}"
    return Message(role="user", text=text, attachments=result.attachments)


def _joined(first: Message, second: Message) -> Message:
    text, files = _join(first.text, second.text), first.attachments + second.attachments
    return second.model_copy(update={"text": text, "attachments": files})


def _join(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text.strip())


def _with_content(message: Message) -> Message:
    if message.role == "user" and not (message.text.strip() or message.attachments):
        return message.model_copy(update={"text": "(An empty message.)"})
    return message
