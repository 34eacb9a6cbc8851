"""Keeping requests within a model's window. The log keeps all that they no longer hold."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

from legate.domain.attachments import note
from legate.domain.messages import NO_SETTINGS, Message, ModelSettings, Reply
from legate.domain.session.contents import Frame
from legate.domain.session.context import cut_to, room_in, tokens_in, tokens_of
from legate.domain.session.events import HistoryCompacted
from legate.domain.values import as_text
from legate.runtime.behaviour import behaviour_of
from legate.runtime.context.encoding import Shown
from legate.runtime.context.frames import prompt
from legate.runtime.effects.model import CallFailed, send_request
from legate.runtime.guardrails import as_seen_by
from legate.runtime.journal import Branch, RunFailed
from legate.runtime.turn import Turn

_MAX_SUMMARY_TOKENS = 2000
_LEAST_RESULT_TOKENS = 60
_MAX_SPLITS = 4
_GAP = "\n[Part of the earlier conversation could not be summarised, and is missing here.]"


class Past:
    """The history that a turn's model sees: a summary, and the messages from `start` on."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        run, limit = turn.journal.run, turn.definition.max_history_messages
        self._known, self._end = (
            as_seen_by(turn.chain.agents, turn.journal.session, run.history),
            run.history,
        )
        self.start = 0 if limit is None else self._turn_from(max(self._end - limit, 0))
        self.summary = ""
        self.use_summary()
        self._own = self.start, self.summary

    def use_own_summary(self) -> None:
        """Drop any summary that was for a fallback alone."""
        self.start, self.summary = self._own

    def use_summary(self, fallback: str = "") -> None:
        """Take up the earlier summary for the agent, or for this fallback, if it covers more."""
        earlier = self._turn.journal.run.summaries.get((self._turn.definition.name, fallback))
        if earlier and earlier.upto > self.start:
            self.start, self.summary = earlier.upto, earlier.summary

    def before(self, others: list[Message]) -> Shown:
        if self._known is not self._turn.journal.session.history:
            return Shown(range(0), [*self._known[self.start : self._end], *others])
        return Shown(range(self.start, self._end), others)

    @property
    def tokens(self) -> int:
        totals = self._turn.journal.session.history_tokens()
        return totals[self._end] - totals[self.start]

    async def compact(self, branch: Branch, window: int, others: int) -> None:
        """Summarise older turns, so that the rest and `others` tokens fill half of the window."""
        turn, room = self._turn, room_in(window)
        longest = min(room // 8, _MAX_SUMMARY_TOKENS)
        kept = max(room // 2 - others - longest + tokens_in(self.summary), 0)
        totals = turn.journal.session.history_tokens()
        upto = self._turn_from(bisect_left(totals, totals[self._end] - kept, self.start, self._end))
        if upto == self.start:
            return
        blueprint = turn.blueprint(branch)
        system = prompt(blueprint, "summarise", words=str(longest // 3))
        own = blueprint.definition.model_settings or NO_SETTINGS
        # Limits are for answers, but `extra` may say where the conversation is allowed to go.
        settings = ModelSettings(cache=own.cache, extra=own.extra)
        frame = Frame(model=blueprint.model, system=system, settings=settings)
        older, summary = self._known[self.start : upto], self.summary
        has_gap = summary.endswith(_GAP)
        summariser = _Summariser(turn, branch, frame, longest, summary.removesuffix(_GAP), has_gap)
        for lines in _transcripts(older, room - frame.tokens - longest - 50, window):
            try:
                await summariser.add(lines)
            except RunFailed as failure:
                failure.args = (f"the earlier conversation was not summarised: {failure}",)
                raise
        at, summary = branch.next(), summariser.text + (_GAP if summariser.has_gap else "")
        # One outage must not cost the agent's own model the history that it has room for.
        own_model = turn.own_blueprint(branch)
        is_smaller = blueprint is not own_model and window < (own_model.window or inf)
        agent, fallback = turn.definition.name, blueprint.model if is_smaller else ""
        turn.journal.note(
            HistoryCompacted(**at, agent=agent, upto=upto, summary=summary, fallback=fallback)
        )
        self.start, self.summary = upto, summary
        if not fallback:
            self._own = upto, summary

    def _turn_from(self, index: int) -> int:
        """The start of the first turn at or after `index`, so that no call loses its result."""
        while index < self._end and self._known[index].role != "user":
            index += 1
        return index


@dataclass
class _Summariser:
    """Writes a summary of at most `longest` tokens, one piece of the conversation at a time."""

    turn: Turn
    branch: Branch
    frame: Frame
    longest: int
    text: str
    has_gap: bool

    async def add(self, lines: Sequence[str], splits: int = _MAX_SPLITS) -> None:
        """Take in these lines. If the provider blocks them, leave out only the part at fault."""
        try:
            reply = await self._ask("\n".join(lines))
        except CallFailed as failure:
            if not failure.blocked or self.turn.has_fallback(self.branch):
                raise
            if splits and (half := len(lines) // 2):
                await self.add(lines[:half], splits - 1)
                await self.add(lines[half:], splits - 1)
            else:
                self.has_gap = True
            return
        if not (text := reply.text.strip()):
            raise RunFailed("the model gave no summary")
        is_cut = reply.truncated and tokens_in(text) < self.longest
        if is_cut and behaviour_of(self.turn.journal.run).distrusts_cut_replies:
            # It may have ended before it had repeated the summary so far.
            text, self.has_gap = f"{self.text}\n{text}…".lstrip(), True
        self.text = cut_to(text, self.longest)

    async def _ask(self, transcript: str) -> Reply:
        blueprint, summary = self.turn.blueprint(self.branch), self.text or "(none)"
        text = prompt(blueprint, "to_summarise", summary=summary, transcript=transcript)
        asked = Shown(range(0), [Message(role="user", text=text)])
        return (await send_request(self.turn, self.branch, lambda: self.frame, asked)).reply


def squeezed(messages: Sequence[Message], room: int) -> list[Message]:
    """Truncate tool results, oldest first, until the messages fit in `room` tokens."""
    excess, kept = tokens_of(messages) - room, []
    for message in messages:
        if excess > 0 and message.role == "tool":
            if message.attachments and excess > tokens_in(message.text) - _LEAST_RESULT_TOKENS:
                whole, message = message, _without_attachments(message)
                excess -= tokens_of([whole]) - tokens_of([message])
            size = tokens_in(message.text)
            text = cut_to(message.text, max(size - excess, _LEAST_RESULT_TOKENS))
            excess -= size - tokens_in(text)
            message = message if text == message.text else message.model_copy(update={"text": text})
        kept.append(message)
    return kept


def _without_attachments(result: Message) -> Message:
    text = f"[The attachments of this result are not shown: they do not fit.]\n{result.text}"
    return result.model_copy(update={"text": text, "attachments": ()})


def _lines(message: Message, room: int, window: int) -> Iterator[str]:
    """A message as transcript lines of at most `room` tokens, and `window` tokens in all."""
    calls = (f"calls {call.name} {as_text(call.arguments)}" for call in message.calls)
    said = " ".join(filter(None, [message.text, *map(note, message.attachments), *calls]))
    rest = cut_to(f"{message.tool or message.role}: {said}", window)
    while rest:
        chars = len(rest)
        while chars > 1 and tokens_in(rest[:chars]) > room:
            chars = chars * 3 // 4
        yield rest[:chars]
        rest = rest[chars:]


def _transcripts(messages: Sequence[Message], room: int, window: int) -> Iterator[list[str]]:
    """The messages as the lines of transcripts that each fit in one request."""
    lines: list[str] = []
    size, longest = 0, max(room // 2, _LEAST_RESULT_TOKENS)
    for line in (each for message in messages for each in _lines(message, longest, window)):
        if lines and size + tokens_in(line) >= room:
            yield lines
            lines, size = [], 0
        lines.append(line)
        size += tokens_in(line) + 1
    yield lines
