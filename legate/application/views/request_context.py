"""Break a recorded model request down into its sources, and list what was left out."""

from collections.abc import Iterator

from legate.domain.messages import Message
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint, Frame
from legate.domain.session.context import Fragment, Tier, tokens_in, tokens_of
from legate.domain.session.events import ContextAssembled, ModelRequested
from legate.domain.values import Frozen
from legate.formatting.wording import count


class RequestContext(Frozen):
    """The parts of a request, without their texts. Token counts are high estimates."""

    window: int | None
    tokens: int
    fragments: list[Fragment]
    left_out: list[Fragment]


def context_of(session: Session, event: ModelRequested) -> RequestContext:
    """Break down a request of the session's latest run."""
    run, frame = session.run, session.content(Frame, event.frame)
    assert run
    blueprint = session.content(Blueprint, run.blueprint_at(event.address))
    messages = run.expand(event.messages)
    earlier, shown = run.messages[: run.history], set(map(id, messages))
    assembled = [
        step[0]
        for step in run.steps.values()
        if isinstance(step[0], ContextAssembled) and step[0].path == event.path[: len(step[0].path)]
        if step[0].child == event.child
    ]
    used = [each for each in assembled if id(each.message) in shown]
    own = {*map(id, earlier), *(id(each.message) for each in used)}
    fragments = [
        *_of_frame(frame),
        *_sum("always", [m for m in earlier if id(m) in shown], "earlier message"),
        *(f.model_copy(update={"text": ""}) for each in used for f in each.fragments),
        *_sum("always", [m for m in messages if id(m) not in own], "message", " of this turn"),
    ]
    summarised = "summarised" if "summary" in dict(frame.sections) else "not sent"
    results = (m for m in event.messages if isinstance(m, Message) and m.role == "tool")
    left_out = [
        *_sum(
            "always", [m for m in earlier if id(m) not in shown], "earlier message", why=summarised
        ),
        *(f for each in assembled for f in each.left_out),
        *(f.left_out("not sent") for each in assembled if each not in used for f in each.fragments),
        *(_rest_of(result, run.messages) for result in results),
    ]
    return RequestContext(
        window=blueprint.members.get(event.child or "", blueprint).window,
        tokens=frame.tokens + tokens_of(messages),
        fragments=fragments,
        left_out=[each for each in left_out if each.tokens or each.tier != "always"],
    )


def _of_frame(frame: Frame) -> Iterator[Fragment]:
    system = tokens_in(frame.system)
    sizes = {"instructions": system - sum(tokens for _, tokens in frame.sections)}
    sizes |= dict(frame.sections) | {"tools, examples and schema": frame.tokens - system}
    for source, tokens in sizes.items():
        if tokens > 2:
            tier: Tier = "phase" if source.startswith("skill ") else "always"
            yield Fragment(tier=tier, source=source, tokens=tokens)


def _sum(
    tier: Tier, messages: list[Message], noun: str, end: str = "", why: str = ""
) -> Iterator[Fragment]:
    if messages:
        source = count(len(messages), noun) + end
        yield Fragment(tier=tier, source=source, tokens=tokens_of(messages), reason=why)


def _rest_of(result: Message, known: list[Message]) -> Fragment:
    """Estimate what was cut from a tool result that was shortened to fit a request."""
    start = result.text.rpartition("… [")[0]
    alike = (m.text for m in reversed(known) if m.tool == result.tool and m.text.startswith(start))
    tokens = tokens_in(next(alike, "")) - tokens_in(start) if start else 0
    source = f"the end of a result of {result.tool}"
    return Fragment(tier="always", source=source, tokens=max(tokens, 0), reason="it did not fit")
