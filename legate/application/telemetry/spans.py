"""A finished run's events as spans, by OpenTelemetry's conventions for generative AI.

Ids are digests of places in the log, so a linked session can name its parent span.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from legate.domain.session import events as e
from legate.domain.values import digest
from legate.store.rows import Recorded

Attributes = dict[str, str | int | float]

_PROVIDERS = {"gemini": "gcp.gemini"}


@dataclass
class Span:
    """A span between the events `opened` and `closed`. Times are in microseconds."""

    operation: str
    subject: str
    id: int
    parent: int | None
    opened: Recorded
    start: int
    attributes: Attributes
    closed: Recorded | None = None
    error: str | None = None
    moments: list[tuple[str, int, Attributes]] = field(default_factory=list)


def trace_id(stream_id: str, run_id: str) -> int:
    return int(digest([stream_id, run_id])[:32], 16)


def span_id(stream_id: str, run_id: str, *place: int | str) -> int:
    return int(digest([stream_id, run_id, place])[:16], 16)


def spans_of(events: Iterable[Recorded], parent: int | None) -> list[Span]:
    """Turn all the events of a run into spans, with the run's own first."""
    first, *rest = events
    tracer = _Tracer(first, parent)
    for recorded in rest:
        tracer.add(recorded)
    return [span for span in tracer.spans if span.closed and not span.closed.inherited]


class _Tracer:
    def __init__(self, first: Recorded, parent: int | None) -> None:
        started = first.event
        assert isinstance(started, e.RunStarted)
        self._ids = first.stream_id, started.run_id
        agent: Attributes = {
            "gen_ai.agent.name": started.agent,
            "gen_ai.agent.version": str(started.agent_version),
        }
        own = span_id(*self._ids)
        self._run = Span("invoke_agent", started.agent, own, parent, first, first.time, agent)
        self.spans = [self._run]
        self._open: dict[e.Path, Span] = {(): self._run}
        self._children: dict[e.Path, e.Path] = {}

    def add(self, recorded: Recorded) -> None:
        match event := recorded.event:
            case e.SessionCopied():  # What was under way begins afresh here, or not at all.
                self._open = {at: s for at, s in self._open.items() if s.operation != "chat"}
                for span in self._open.values():
                    span.start, span.moments = recorded.time, []
            case e.ModelRequested():
                self._end(event.address, recorded, "interrupted")  # After a crash, it is repeated.
                self._begin(recorded, event, "chat", "", {})
            case e.ModelResponded() | e.ModelFailed():
                error = str(event.status or "error") if isinstance(event, e.ModelFailed) else None
                if call := self._end(event.address, recorded, error):
                    call.attributes |= _of_call(event)
                    call.subject = str(call.attributes["gen_ai.request.model"])
            case e.ToolRequested():
                tool: Attributes = {"gen_ai.tool.name": event.tool, "gen_ai.tool.type": "function"}
                effect = {"legate.tool.effect": event.effect} if event.effect else {}
                self._begin(recorded, event, "execute_tool", event.tool, {**tool, **effect})
            case e.ToolFinished():
                error = None if event.status == "success" else event.error_class or event.status
                if call := self._end(event.address, recorded, error):
                    call.attributes["legate.status"] = event.status
                    if event.call_id:
                        call.attributes["gen_ai.tool.call.id"] = event.call_id
            case e.ChildStarted():
                self._children[event.path] = event.address
                name: Attributes = {"gen_ai.agent.name": event.agent}
                self._begin(recorded, event, "invoke_agent", event.agent, name)
            case e.ChildFinished():
                self._finish(self._children.pop(event.path), recorded, event.status)
            case e.PendingOpened():
                self._note(event.address, recorded, {"legate.pending.kind": event.kind})
            case e.PendingDecided():
                self._note(event.address, recorded, {"legate.pending.decision": event.decision})
            case e.RunSuspended() | e.RunResumed():
                self._note((), recorded, {})
            case e.RunStopped():
                self._end(event.address, recorded, event.reason)
            case e.RunFinished():
                self._finish((), recorded, event.status)
                for address in list(self._open):
                    self._end(address, recorded, "interrupted")

    def _begin(
        self, recorded: Recorded, event: e.StepEvent, operation: str, subject: str, more: Attributes
    ) -> None:
        """Open a span, whose parent is the open span with the longest prefix of its path."""
        above = (event.path[:length] for length in range(len(event.path), -1, -1))
        parent = next(self._open[address] for address in above if address in self._open)
        place = (*event.address, recorded.seq) if operation == "chat" else event.address
        own = span_id(*self._ids, *place)
        span = Span(operation, subject, own, parent.id, recorded, recorded.time, more)
        self._open[event.address] = span
        self.spans.append(span)

    def _end(self, address: e.Path, recorded: Recorded, error: str | None) -> Span | None:
        if span := self._open.pop(address, None):
            span.closed, span.error = recorded, error
        return span

    def _finish(self, address: e.Path, recorded: Recorded, status: e.Status) -> None:
        if span := self._end(address, recorded, None if status == "success" else status):
            span.attributes["legate.status"] = status

    def _note(self, address: e.Path, recorded: Recorded, attributes: Attributes) -> None:
        if span := self._open.get(address):
            span.moments.append((recorded.event.topic, recorded.time, attributes))


def _of_call(event: e.ModelResponded | e.ModelFailed) -> Attributes:
    provider, _, model = event.model.partition("/")
    usage = event.usage
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or provider,
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }
