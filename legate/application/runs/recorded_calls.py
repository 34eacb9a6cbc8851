"""Answer a fork's calls with the outcomes that the same calls had in its source."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from legate.domain.session.aggregate import Session
from legate.domain.session.events import Path, SessionForked, ToolFinished, ToolRequested
from legate.store.log import Log
from legate.store.stream import Stream


class SourceCalls:
    """The nth such call in the fork gets the source's nth outcome, or its last."""

    def __init__(self, log: Log, stream: Stream[Session]) -> None:
        self._log = log
        self._stream = stream

    def __call__(self, request: ToolRequested) -> ToolFinished | None:
        fork = self._stream.aggregate.copied
        if not (isinstance(fork, SessionForked) and fork.recorded_tools):
            return None
        key = _key(request)
        if not (outcomes := self._in_source.get(key)):
            return None
        self._made[key] += 1
        return outcomes[min(self._made[key], len(outcomes)) - 1]

    @cached_property
    def _in_source(self) -> dict[str, list[ToolFinished]]:
        assert self._stream.aggregate.copied
        outcomes = defaultdict(list)
        for key, outcome in self._calls(self._stream.aggregate.copied.ancestors[-1]):
            outcomes[key].append(outcome)
        return outcomes

    @cached_property
    def _made(self) -> Counter[str]:
        return Counter(key for key, _ in self._calls(self._stream.id))

    def _calls(self, stream_id: str) -> Iterator[tuple[str, ToolFinished]]:
        """A stream's calls that a tool or a person answered. An erased stream has none."""
        name = self._log.recorder.name_of(stream_id)
        keys: dict[tuple[str, Path], str] = {}
        for recorded in self._log.read(name) if name else ():
            match event := recorded.event:
                case ToolRequested():
                    keys[event.run_id, event.address] = _key(event)
                case ToolFinished(status="success" | "error", stopped=None):
                    yield keys.get((event.run_id, event.address), ""), event


def _key(request: ToolRequested) -> str:
    return json.dumps([request.tool, request.arguments], sort_keys=True)
