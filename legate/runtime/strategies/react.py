"""The ReAct strategy: the model acts, sees what came of it, and chooses again."""

from collections.abc import Sequence

from legate.domain.messages import Message
from legate.domain.session.events import ModelResponded, ReplyRejected, ToolFinished
from legate.domain.values import as_text
from legate.runtime.behaviour import behaviour_of
from legate.runtime.effects.tool_batch import make_calls
from legate.runtime.journal import RunFailed
from legate.runtime.parsing import looks_like_json, read_object, written_calls
from legate.runtime.prompter import Prompter
from legate.runtime.turn import Answer, Turn

_CUT = "it was cut off at the output limit, so none of its calls was made; make them shorter"


class _Unfit(Exception):
    """Why a reply is neither calls nor an answer."""


async def react(turn: Turn) -> Answer:
    prompter = Prompter(turn)
    notes: list[Message] = []
    previous, was_cut = None, False
    for _ in range(turn.definition.max_iterations):
        responded = await prompter.ask("act", *notes)
        wanted_json = turn.tools and turn.asked and not turn.asked.tools
        read = _read_json if wanted_json else _read_native
        # The last call may lack arguments and still be valid, as Claude's does.
        is_cut = bool(responded.reply.calls and responded.reply.truncated)
        is_cut = is_cut and behaviour_of(turn.journal.run).distrusts_cut_replies
        if is_cut and was_cut:
            raise RunFailed(
                "the model's calls were cut off at its output limit twice, and were not made: "
                "raise max_output_tokens in model_settings"
            )
        was_cut = is_cut
        try:
            if is_cut:
                raise _Unfit(_CUT)
            message = responded.message if responded.reply.calls else read(turn, responded)
            if not message.calls and prompter.is_plan(message.text):
                raise _Unfit("it is a plan; make the next call, and wait for its result")
        except _Unfit as unfit:
            turn.journal.note(ReplyRejected(**turn.branch.next(), reason=str(unfit)))
            notes = prompter.correction(responded.reply.text, str(unfit))
            continue
        if not message.calls:
            return await prompter.conclude(
                message, "truncated" if responded.reply.truncated else None
            )
        outcomes = await make_calls(turn, message)
        seen = _gist(turn, message, outcomes)
        if seen == previous and not _polls(turn, message, outcomes):
            return await prompter.best_effort(
                "loop", "the model repeated a call with the same result"
            )
        notes, previous = [], seen
    cause = f"the model did not finish in {turn.definition.max_iterations} iterations"
    return await prompter.best_effort("iteration_cap", cause)


def _gist(turn: Turn, message: Message, outcomes: Sequence[ToolFinished]) -> list[object]:
    """What is the same in a step that only repeats another."""
    with_files = behaviour_of(turn.journal.run).passes_files_on
    return [
        (call.name, call.arguments, outcome.text, with_files and outcome.attachments)
        for call, outcome in zip(message.calls, outcomes, strict=True)
    ]


def _polls(turn: Turn, message: Message, outcomes: Sequence[ToolFinished]) -> bool:
    """True if the calls only read, so that repeating them may be waiting for a change."""
    return behaviour_of(turn.journal.run).polls_reads and all(
        (spec := turn.tools.get(call.name))
        and spec.effect_of(call.arguments) == "read"
        and spec.kind != "delegation"
        and outcome.status != "refused"
        for call, outcome in zip(message.calls, outcomes, strict=True)
    )


def _read_native(turn: Turn, responded: ModelResponded) -> Message:
    text = responded.reply.text
    calls = written_calls(text)
    if not (calls and all(call.name in turn.tools for call in calls)):
        if turn.tools and "<tool_call>" in text:
            raise _Unfit("a call was written as text; make it as a function call")
        return responded.message
    # Text that looks like a call may be meant as an example, so only a harmless one is run.
    if any(
        (turn.tools[c.name].effect, turn.tools[c.name].kind) != ("read", "plain") for c in calls
    ):
        raise _Unfit("a call was written as text; make it as a function call")
    return turn.adopt(calls, recovered=True)


def _read_json(turn: Turn, responded: ModelResponded) -> Message:
    text = turn.json_in(responded.reply.text)
    if calls := written_calls(text):
        return turn.adopt(calls)
    match read_object(text):
        case {"answer": answer, **rest} if not rest and as_text(answer).strip():
            return Message(role="assistant", text=as_text(answer))
        case dict() if turn.definition.output_type:
            return responded.message
    if looks_like_json(text):
        raise _Unfit('it is not a whole JSON object with "tool" and "arguments", or "answer"')
    return responded.message
