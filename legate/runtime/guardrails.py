"""What becomes of a message that callbacks have screened. The log keeps the original.

It is all read from the record, since a replay runs no planner, and so none of its requests.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import reduce

from legate.domain.messages import Message, ToolCall
from legate.domain.session.aggregate import Session
from legate.domain.session.events import (
    ANSWERED,
    CallbackFinished,
    Path,
    Status,
    ToolFinished,
    ToolRequested,
)
from legate.domain.session.run import Run, is_within

WITHHELD = "[This message was withheld.]"
_COMPARED_CHARS = 2000


@dataclass(frozen=True)
class Recipient:
    """An agent that was asked something in a run."""

    agent: str | None
    path: Path
    request: str
    """The run's input, or a task that a model wrote."""
    prompt: str
    """The request, followed by any answers of the agents before it."""
    has_model: bool
    is_gated: bool
    """True if it has a `before_agent` callback."""
    is_step: bool
    """True for a workflow's child, which a `before_agent` callback may merely skip."""
    screeners: Sequence[str]
    """The agents whose `before_model` callbacks cover it, in order."""


@dataclass(frozen=True)
class Verdict:
    """What a recipient's callbacks have made of its prompt."""

    passed: bool = False
    """True once its model may see the prompt, or the `rewrite`."""
    rewrite: str | None = None
    blocked: bool = False
    skipped: bool = False

    @property
    def replacement(self) -> str | None:
        return WITHHELD if self.blocked else self.rewrite


def verdict_on(run: Run, recipient: Recipient, before: Path | None = None) -> Verdict:
    """The first request that passes decides. An edit that only adds to the prompt hides nothing."""
    outcomes = [each for each in _outcomes(run, recipient) if not before or each.address < before]
    rewrite = None
    for outcome in outcomes:
        failed, reply = outcome.error is not None, outcome.reply
        if outcome.hook == "before_agent" and (failed or outcome.value is not None):
            skipped = recipient.is_step and not failed
            return Verdict(blocked=not skipped, skipped=skipped)
        if not outcome.screened or (reply and reply.calls):
            continue
        if failed or reply or outcome.rewrite == "":
            return Verdict(blocked=True)
        if outcome.rewrite and (rewrite or recipient.prompt) not in outcome.rewrite:
            rewrite = outcome.rewrite
        if outcome.agent == recipient.screeners[-1]:
            return Verdict(passed=True, rewrite=rewrite)
    is_open = recipient.has_model and not recipient.screeners
    return Verdict(passed=is_open and (bool(outcomes) or not recipient.is_gated), rewrite=rewrite)


def screened_request(recipient: Recipient, verdict: Verdict) -> str | None:
    """What stands in for the recipient's request, without the answers that followed it."""
    if not (text := verdict.replacement):
        return None
    if answers := recipient.prompt.removeprefix(recipient.request):
        heading = answers[: answers.index("\n", len("\n\n"))]
        text = text.removesuffix(answers) if text.endswith(answers) else text.partition(heading)[0]
    return text or WITHHELD


def rewrite_in(prompt: Message, before: list[Message], after: list[Message]) -> str:
    """The text in the `prompt`'s place in a callback's messages. It is empty if there is none."""
    place = len(before) - 1 - before[::-1].index(prompt)
    new = [each for each in after if each.role == "user" and each not in before]
    if len(before) == len(after) and after[place] in new:
        return after[place].text
    texts = [each.text for each in new]
    if place and (last := before[place - 1]).text not in prompt.text and last not in after:
        # If it joined the messages into one, the history must not come to hold itself.
        texts = [text.rpartition(last.text)[2].strip() for text in texts]
    return max(texts, key=lambda text: _likeness(prompt.text, text), default="")


def is_about(text: str, prompt: Message, other: Message) -> bool:
    """True if a callback's text is plainly an edit of the `prompt`, and not of the `other`."""
    return _likeness(prompt.text, text) > max(_likeness(other.text, text), 0.5)


def screened(
    run: Run, recipients: Sequence[Recipient], conversation: list[Message], status: Status
) -> list[Message]:
    """A run's conversation as later turns see it."""
    verdicts = [(each, verdict_on(run, each)) for each in sorted(recipients, key=lambda r: r.path)]
    tasks = {each.request: task for each, it in verdicts if (task := screened_request(each, it))}
    tasks |= {request: task for _, request, task in _linked_tasks(run, own=True)}
    input, *rest = conversation
    text = input.text if run.started.follows else _input(run.started.input, verdicts, status)
    kept = input if text == input.text else Message(role="user", text=text)
    return [kept, *(_with_tasks(message, lambda task: tasks.get(task, task)) for message in rest)]


def screened_so_far(run: Run, recipients: Sequence[Recipient], request: str) -> str:
    """A workflow's request, as the callbacks of the steps that have run have left it."""
    verdicts = [(each, verdict_on(run, each)) for each in sorted(recipients, key=lambda r: r.path)]
    return _input(request, verdicts, "success")


def is_blocked_by(agents: Collection[str], run: Run) -> bool:
    """True if a `before_model` callback of one of these agents has blocked a step's request."""
    return any(
        (first.error is not None or (first.reply and not first.reply.calls))
        for first, *_ in run.steps.values()
        if isinstance(first, CallbackFinished) and first.screened and first.agent in agents
    )


def for_delegates(run: Run, recipients: Sequence[Recipient], input: str) -> dict[str, str]:
    """The input as each delegate is to see it, which may hold what it kept out of a task."""
    tasks = [
        (each.agent, each.request, task)
        for each in sorted(recipients, key=lambda r: r.path)
        if each.agent and each.request != run.started.input and not run.started.follows
        if (task := screened_request(each, verdict_on(run, each)))
    ]
    texts: dict[str, str] = {}
    for agent, request, task in (*tasks, *_linked_tasks(run)):
        text = texts.get(agent, input)
        texts[agent] = WITHHELD if task == WITHHELD else _merged(request, text, task)
    return texts


def screened_in_task(task: Session, run: Run) -> dict[str, str]:
    """A linked session's input, for each agent whose callbacks blocked or rewrote it."""
    if not ((end := run.finished) and end.conversation):
        return {}
    kept = task.history[run.history].text
    return end.screened | ({run.started.agent: kept} if kept != run.started.input else {})


def as_seen_by(agents: Sequence[str], session: Session, end: int) -> list[Message]:
    """The history for the last of these agents, less what their callbacks have kept from it."""
    history = session.history
    for start, texts in session.screened.items():
        text = next((texts[agent] for agent in agents[::-1] if agent in texts), None)
        if text and start < end:
            history = [*history] if history is session.history else history
            history[start] = Message(role="user", text=text)
            for index in range(start + 1, end):
                if history[index].role == "user":
                    break
                history[index] = _with_tasks(history[index], lambda _: WITHHELD)
    return history


def _linked_tasks(run: Run, own: bool = False) -> Iterator[tuple[str, str, str]]:
    """Each agent that screened a linked task, with the task before and after.

    With `own`, only the agent that the task was given to.
    """
    for _, step in sorted(run.steps.items()):
        match step:
            case [
                ToolRequested(arguments={"task": str(task), "target_agent_name": target}),
                *_,
                ToolFinished(screened=texts),
            ]:
                yield from ((a, task, text) for a, text in texts.items() if a == target or not own)


def _input(input: str, verdicts: Sequence[tuple[Recipient, Verdict]], status: Status) -> str:
    """An input that was blocked, or that no callback got to pass, is withheld."""
    passed = set[str | None]()
    for recipient, verdict in verdicts:
        if verdict.blocked and recipient.request == input and recipient.agent not in passed:
            return WITHHELD
        if verdict.passed:
            passed.add(recipient.agent)
    if not passed and any(verdict.skipped for _, verdict in verdicts):
        return WITHHELD
    asked = (screened_request(r, it) for r, it in verdicts if it.rewrite and r.request == input)
    if rewrites := list(dict.fromkeys(filter(None, asked))):
        return reduce(lambda one, other: _merged(input, one, other), rewrites)
    return input if passed or status in ANSWERED else WITHHELD


def _merged(input: str, one: str, other: str) -> str:
    """One agent's rewrite, less the words that another's took out. They share a history."""
    words = set(re.findall(r"\w+", one)) - set(re.findall(r"\w+", other))
    removed = {word for word in words if word in input and word not in other}
    return re.sub(r"\w+", lambda word: "[withheld]" if word[0] in removed else word[0], one)


def _with_tasks(message: Message, screen: Callable[[str], str]) -> Message:
    """The message, with each task that it delegates as `screen` leaves it."""

    def screened_call(call: ToolCall) -> ToolCall:
        match call.arguments:
            case {"task": str(task), **others} if screen(task) != task:
                return call.model_copy(update={"arguments": others | {"task": screen(task)}})
        return call

    calls = tuple(map(screened_call, message.calls))
    return message if calls == tuple(message.calls) else message.model_copy(update={"calls": calls})


def _outcomes(run: Run, recipient: Recipient) -> list[CallbackFinished]:
    firsts = (step[0] for address, step in run.steps.items() if is_within(address, recipient.path))
    own = (
        event
        for event in firsts
        if isinstance(event, CallbackFinished)
        and event.hook in ("before_agent", "before_model")
        and event.child == recipient.agent
    )
    return sorted(own, key=lambda event: event.address)


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one[:_COMPARED_CHARS], other[:_COMPARED_CHARS]).ratio()
