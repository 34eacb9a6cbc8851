"""Combine the descriptions of a step's events into what the web UI and the TUI show of it."""

from typing import Literal, NamedTuple

from legate.application.views.descriptions import Description, Kind, Section
from legate.application.views.timeline import StepView, TurnView
from legate.domain.messages import Usage
from legate.domain.session import events as e
from legate.formatting import wording

_OUTCOMES = (e.ModelResponded, e.ModelFailed, e.ToolFinished, e.ChildFinished, e.RunFinished)


class Label(NamedTuple):
    """A step in one line. An `open` step has no outcome yet."""

    kind: Kind
    title: str
    note: str = ""
    tone: Literal["", "open", "warn", "bad"] = ""


def label_of(step: StepView) -> Label:
    """Name a step, and say what went wrong in it, or else what its events say, latest first."""
    first, last = step.descriptions[0], step.descriptions[-1]
    title = next((each.subject for each in step.descriptions if each.subject), first.label)
    if planned := step.latest(e.StepStarted):
        title = f"{planned.number}. {title}"
    for each in (last, *last.remarks):
        if each.tone == "warn" or each.tone == "bad":
            return Label(first.kind, title, _brief(each), each.tone)
    note = wording.dotted(*(_brief(d) for d in reversed(step.descriptions) if d.tone != "warn"))
    is_over = isinstance(step.events[-1].event, _OUTCOMES) or (planned and planned.reused)
    is_open = first.kind in ("agent", "model", "tool") and not is_over
    return Label(first.kind, title, note, "open" if is_open else "")


def sections_of(step: StepView) -> list[Section]:
    """All that the step was given and gave, or else its summary."""
    sections = [section for each in step.descriptions for section in each.sections or ()]
    first = step.descriptions[0]
    if first.brief is None and first.kind == "note" and not sections:
        return [Section(first.label.capitalize(), first.summary)]
    return sections


def facts_of(step: StepView, turn: TurnView) -> dict[str, str]:
    """The step's usage, its duration, and its events' facts."""
    facts: dict[str, str | None] = {**_usage_facts(_usage_within(step, turn)), "Took": took(step)}
    for each in step.descriptions:
        facts |= each.facts
    return {name: value for name, value in facts.items() if value}


def took(step: StepView) -> str:
    """How long the step took. A call's own measure leaves out its wait for a person."""
    if measured := step.descriptions[-1].took:
        return measured
    is_whole = len(step.events) > 1 and isinstance(step.events[-1].event, _OUTCOMES)
    return wording.duration(step.end_ms - step.start_ms) if is_whole else ""


def _brief(description: Description) -> str:
    return description.summary if description.brief is None else description.brief


def _usage_within(step: StepView, turn: TurnView) -> Usage:
    """The usage of a step and of the steps beneath it."""
    if step is turn.run:
        return turn.usage
    if not isinstance(step.events[0].event, e.StepEvent):
        return step.usage
    below = (each for each in turn.steps if each.place[: len(step.place)] == step.place)
    return sum((each.usage for each in below), Usage())


def _usage_facts(usage: Usage) -> dict[str, str]:
    if not usage.total_tokens:
        return {}
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
    return {
        "Tokens in": f"{usage.input_tokens:,}{cached}",
        "Tokens out": f"{usage.output_tokens:,}{reasoning}",
        "Cost": "unknown" if usage.cost is None else wording.cost(usage.cost),
    }
