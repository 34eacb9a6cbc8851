"""What becomes of a message that callbacks have screened. The log keeps the original.

It is all read from the record, since a replay runs no planner, and so none of its requests.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import reduce
from typing import Any

from legate.domain.attachments import Attachment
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
_NO_TEXT = "[The text of this message was withheld.]"
_NO_FILES = "\n[Its attachments were withheld.]"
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
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Verdict:
    """What a recipient's callbacks have made of its prompt."""

    passed: bool = False
    """True once its model may see the prompt, or the `rewrite`."""
    rewrite: str | None = None
    blocked: bool = False
    skipped: bool = False
    files: tuple[Attachment, ...] | None = None
    """What stands in for the prompt's attachments, if any was taken out."""

    @property
    def replacement(self) -> str | None:
        return WITHHELD if self.blocked else self.rewrite

    def left_of(self, attachments: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
        return () if self.blocked else attachments if self.files is None else self.files

    def applied(self, prompt: Message) -> Message:
        """The prompt as a model may see it."""
        if not self.replacement and self.files is None:
            return prompt
        text = self.replacement or prompt.text
        return Message(role="user", text=text, attachments=self.left_of(prompt.attachments))


def verdict_on(run: Run, recipient: Recipient, before: Path | None = None) -> Verdict:
    """The first request that passes decides. An edit that only adds to the prompt hides nothing."""
    outcomes = [each for each in _outcomes(run, recipient) if not before or each.address < before]
    rewrite = files = None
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
        left, had = outcome.attachments, recipient.attachments if files is None else files
        if left is not None and not set(had) <= set(left):
            files = left
        if outcome.agent == recipient.screeners[-1]:
            return Verdict(passed=True, rewrite=rewrite, files=files)
    is_open = recipient.has_model and not recipient.screeners
    passed = is_open and (bool(outcomes) or not recipient.is_gated)
    return Verdict(passed=passed, rewrite=rewrite, files=files)


def screened_request(recipient: Recipient, verdict: Verdict) -> str | None:
    """What stands in for the recipient's request, without the answers that followed it."""
    if not (text := verdict.replacement):
        return None
    if answers := recipient.prompt.removeprefix(recipient.request):
        heading = "\n\n" + answers.removeprefix("\n\n").partition("\n")[0]
        text = text.removesuffix(answers) if text.endswith(answers) else text.partition(heading)[0]
    return text or WITHHELD


def changes_to(prompt: Message, before: list[Message], after: list[Message]) -> dict[str, Any]:
    """The `rewrite` and `attachments` that record what a callback made of the `prompt`."""
    text, files = _in_place_of(prompt, before, after)
    if files and not text:  # An empty rewrite would say that the whole message was dropped.
        text = prompt.text and _NO_TEXT
    return {
        "rewrite": text or (None if files else ""),
        "attachments": None if files == prompt.attachments else files,
    }


def _in_place_of(
    prompt: Message, before: list[Message], after: list[Message]
) -> tuple[str, tuple[Attachment, ...]]:
    """The text and files in the `prompt`'s place in a callback's messages, if there are any."""
    place = len(before) - 1 - before[::-1].index(prompt)
    new = [each for each in after if each.role == "user" and each not in before]
    if len(before) == len(after) and after[place] in new:
        return after[place].text, after[place].attachments
    texts = [each.text for each in new]
    if place and (last := before[place - 1]).text not in prompt.text and last not in after:
        # If it joined the messages into one, the history must not come to hold itself.
        texts = [text.rpartition(last.text)[2].strip() for text in texts]
    sent = {file for each in new for file in each.attachments}
    if not new:
        return "", ()
    pairs = zip(texts[::-1], new[::-1], strict=True)
    text, message = max(pairs, key=lambda pair: _likeness(prompt.text, pair[0]))
    joined = before[:place] if text.strip() != message.text.strip() else ()
    earlier = {file for each in joined for file in each.attachments} - set(prompt.attachments)
    own = [file for file in message.attachments if file not in earlier]
    return text, (*own, *(file for file in prompt.attachments if file in sent and file not in own))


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
    files = () if text == WITHHELD else _files(input, verdicts)
    kept = Message(role="user", text=text if text or files else WITHHELD, attachments=files)
    kept = input if kept == input else kept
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
        if (task := _screened_task(each, verdict_on(run, each)))
    ]
    texts: dict[str, str] = {}
    for agent, request, task in (*tasks, *_linked_tasks(run)):
        text = texts.get(agent, input)
        ending = _NO_FILES if task.endswith(_NO_FILES) or _has_no_files(text) else ""
        merged = _merged(request, text.removesuffix(_NO_FILES), task.removesuffix(_NO_FILES))
        texts[agent] = WITHHELD if WITHHELD in (task, merged) else merged + ending
    return texts


def _screened_task(recipient: Recipient, verdict: Verdict) -> str | None:
    text = screened_request(recipient, verdict)
    return text if verdict.files is None else (text or recipient.request) + _NO_FILES


def _has_no_files(screened: str) -> bool:
    """True if the delegate that is to see this text is not to see the message's attachments."""
    return screened == WITHHELD or screened.endswith(_NO_FILES)


def screened_in_task(task: Session, run: Run) -> dict[str, str]:
    """A linked session's input, for each agent whose callbacks blocked or rewrote it."""
    if not ((end := run.finished) and end.conversation):
        return {}
    message = task.history[run.history]
    has_all = message.text == WITHHELD or message.attachments == run.started.attachments
    kept = message.text if has_all else message.text + _NO_FILES
    return end.screened | ({run.started.agent: kept} if kept != run.started.input else {})


def withheld_in_task(task: Session, run: Run) -> dict[str, tuple[str, ...]]:
    """The digests of a task's earlier files that callbacks have kept from each of its agents."""
    earlier = task.started.earlier_attachments if task.started else ()
    withheld = {}
    for agent, text in screened_in_task(task, run).items():
        left = task.history[run.history].attachments if agent == run.started.agent else ()
        if _has_no_files(text) and (gone := [each for each in earlier if each not in left]):
            withheld[agent] = tuple(each.digest for each in gone)
    return withheld


def as_seen_by(agents: Sequence[str], session: Session, end: int) -> list[Message]:
    """The history for the last of these agents, less what their callbacks have kept from it."""
    history = session.history
    for start, texts in session.screened.items():
        text = next((texts[agent] for agent in agents[::-1] if agent in texts), None)
        if text is not None and start < end:
            history = [*history] if history is session.history else history
            history[start] = as_screened(history[start], text)
            for index in range(start + 1, end):
                if history[index].role == "user":
                    break
                history[index] = _with_tasks(history[index], lambda _: WITHHELD)
    for start, digests in session.withheld:
        if start < end and (gone := {each for a in agents for each in digests.get(a, ())}):
            history = [*(_without(each, gone) for each in history[:start]), *history[start:]]
    return history


def _without(message: Message, digests: Collection[str]) -> Message:
    files = tuple(each for each in message.attachments if each.digest not in digests)
    if files == message.attachments:
        return message
    return message.model_copy(update={"text": message.text + _NO_FILES, "attachments": files})


def as_screened(message: Message, text: str) -> Message:
    """A message of the history, for a delegate that is to see `text` in its place."""
    files = () if _has_no_files(text) else message.attachments
    return Message(role="user", text=text, attachments=files)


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


def _files(input: Message, verdicts: Sequence[tuple[Recipient, Verdict]]) -> tuple[Attachment, ...]:
    """The attachments that every agent which was asked the input has let through."""
    left = [
        # A step also has the files of those before it, which are not the user's.
        [file for file in it.files if file in input.attachments or file not in r.attachments]
        for r, it in verdicts
        if it.files is not None and r.request == input.text
    ]
    if not left:
        return input.attachments
    return tuple(file for file in left[0] if all(file in others for others in left))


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
