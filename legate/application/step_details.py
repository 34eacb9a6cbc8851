"""All that a step was given and gave, as the web and the terminal UI show it."""

from collections.abc import Iterator
from typing import NamedTuple

from legate.application.browsing import Browser
from legate.application.turns import Step, Turn
from legate.domain import events as e
from legate.domain import wording
from legate.domain.messages import Usage
from legate.domain.values import Json

_PLUMBING = {"run_id", "path", "ordinal", "changes"}


class Part(NamedTuple):
    """`value` is text, or data to show as JSON."""

    heading: str
    value: Json


def parts_of(step: Step) -> list[Part]:
    parts = [part for recorded in step.events for part in _parts(recorded.event)]
    changes = [change for r in step.events for change in e.changes_in(r.event)]
    lines = [wording.change_text(change.model_dump()) for change in changes]
    parts.append(Part("State change", "\n".join(lines)))
    # A tool's result is worth knowing even when it is empty.
    return [part for part in parts if part.heading == "Result" or part.value not in (None, "", [])]


def facts_of(step: Step, turn: Turn, browser: Browser) -> dict[str, str]:
    facts = _usage(_usage_within(step, turn)) | {"Took": took(step)}
    for recorded in step.events:
        match event := recorded.event:
            case e.RunStarted():
                facts |= {"Version": str(event.agent_version), "By": browser.actor_of(recorded)}
            case e.ToolRequested():
                facts |= {"Effect": event.effect or "", "MCP server": event.server or ""}
            case e.PendingDecided() if event.decision != "expired":
                facts[f"{event.decision.capitalize()} by"] = browser.actor_of(recorded)
            case e.ToolFinished():
                facts["Credentials"] = ", ".join(event.credentials)
                facts["Result"] = wording.GIVEN_BY.get(event.given_by or "", "")
            case e.SessionCopied() | e.StateChanged() | e.CancelRequested() | e.RunResumed():
                facts["By"] = browser.actor_of(recorded)
    return {name: value for name, value in facts.items() if value}


def took(step: Step) -> str:
    """What a call itself measured, which leaves out its wait for a person."""
    match last := step.events[-1].event:
        case e.ModelResponded() | e.ModelFailed() | e.ToolFinished() if last.duration_ms:
            return wording.duration(last.duration_ms)
        case e.ModelResponded() | e.ToolFinished() | e.ChildFinished() | e.RunFinished():
            return wording.duration(step.end_ms - step.start_ms) if step.events[1:] else ""
    return ""


def _usage_within(step: Step, turn: Turn) -> Usage:
    """With that of the steps beneath it."""
    if step is turn.run:
        return turn.usage
    if not isinstance(step.events[0].event, e.StepEvent):
        return step.usage
    below = (each for each in turn.steps if each.place[: len(step.place)] == step.place)
    return sum((each.usage for each in below), Usage())


def _usage(usage: Usage) -> dict[str, str]:
    if not usage.total_tokens:
        return {}
    cached = f" ({usage.cached_tokens:,} cached)" * bool(usage.cached_tokens)
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" * bool(usage.reasoning_tokens)
    return {
        "Tokens in": f"{usage.input_tokens:,}{cached}",
        "Tokens out": f"{usage.output_tokens:,}{reasoning}",
        "Cost": "unknown" if usage.cost is None else wording.cost(usage.cost),
    }


def _parts(event: e.DomainEvent) -> Iterator[Part]:
    match event:
        case e.RunStarted() | e.RunQueued() | e.ChildStarted():
            yield Part("Input", event.input)
        case e.RunFinished() | e.ChildFinished():
            yield from (Part("Answer", event.answer), Part("Error", event.error))
            yield Part("Best effort", wording.BEST_EFFORT.get(event.best_effort or ""))
        case e.ModelResponded():
            yield Part("Reply", event.reply.text)
            yield from (Part(f"Calls {call.name}", call.arguments) for call in event.reply.calls)
        case e.ModelFailed() | e.RunRefused():
            yield Part("Error", event.error)
        case e.PlanMade():
            for number, step in enumerate(event.plan.steps, 1):
                call = wording.call_text(step.tool, step.arguments)
                yield Part(f"Step {number}", f"{call}\n{step.reason}".strip())
            yield Part("Answer", event.plan.answer)
        case e.ContextAssembled():
            for each in event.fragments:
                yield Part(wording.dotted(each.source, each.tier, each.reason), each.text)
            yield Part(
                "Left out", "\n".join(f"{each.source}: {each.reason}" for each in event.left_out)
            )
        case e.HistoryCompacted():
            yield Part("Summary", event.summary)
        case e.StepStarted():
            yield from (Part("Why", event.reason), Part("Error", event.error))
        case e.ToolRequested():
            yield Part("Arguments", event.arguments)
        case e.PendingOpened():
            yield Part(wording.PENDING_KINDS[event.kind], event.why)
        case e.PendingDecided():
            yield Part(event.decision.capitalize(), event.reason)
        case e.ToolFinished():
            failed = event.status != "success"
            yield Part("Error", event.error) if failed else Part("Result", event.result)
            yield Part("What the model was shown", event.shown)
        case e.ModelRequested() | e.ToolStarted() | e.OutputStored() | e.StateChanged():
            pass
        case _:
            fields = event.model_dump(mode="json", exclude_defaults=True, exclude=_PLUMBING)
            for name, value in fields.items():
                yield Part(name.replace("_", " ").capitalize(), value)
