"""Prometheus metrics of runs, model calls and tool calls."""

import threading
from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from legate.application.context import AppContext
from legate.application.queue.dispatcher import Dispatcher
from legate.application.telemetry.tail import Tail, earlier
from legate.domain.errors import IntegrityError
from legate.domain.session import events as e
from legate.store.recorder import StreamRef
from legate.store.rows import Recorded

OTHER = "(other)"
_NAMES_A_LABEL = 100
_BUCKETS_S = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300)
_COUNTED = (e.RunFinished, e.RunRefused, e.ModelResponded, e.ModelFailed, e.ToolFinished)


class _Label:
    """Limits a label to the first names that it sees, so that the series stay few."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def __call__(self, name: str, new: bool = True) -> str:
        if new and len(self._names) < _NAMES_A_LABEL:
            self._names.add(name)
        return name if name in self._names else OTHER


class Metrics:
    """Counters cover what any process has added to the log since this was made."""

    def __init__(self, ctx: AppContext, dispatcher: Dispatcher) -> None:
        self._log = ctx.log
        self._tail = Tail(ctx.log, *_COUNTED)
        self._counting = threading.Lock()
        self._agent, self._model, self._tool = _Label(), _Label(), _Label()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        self._runs = self.counter("runs", "Runs that have ended.", "agent", "status")
        self._model_calls = self.counter("model_calls", "Attempts to call one.", "model", "status")
        self._tokens = self.counter("tokens", "Tokens used.", "model", "type")
        self._cost = self.counter("cost_dollars", "The cost of calls with a known price.", "model")
        self._tool_calls = self.counter("tool_calls", "Calls that have ended.", "tool", "status")
        self._model_time = self.histogram("model_call", "How long an attempt took.", "model")
        self._tool_time = self.histogram("tool_call", "How long a tool ran.", "tool")
        for name, about, read in (
            ("runs_active", "Runs under way in this server.", lambda: dispatcher.pool.running),
            ("queue_depth", "Messages on disk that wait their turn.", ctx.queries.queue_depth),
            ("pending_requests", "Requests that wait for a person.", ctx.queries.open_requests),
            ("projection_lag_events", "Events not yet in the read models.", ctx.projector.lag),
        ):
            Gauge(f"legate_{name}", about, registry=self.registry).set_function(read)

    def counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"legate_{name}", about, labels, registry=self.registry)

    def histogram(self, name: str, about: str, *labels: str) -> Histogram:
        name = f"legate_{name}_duration_seconds"
        return Histogram(name, about, labels, registry=self.registry, buckets=_BUCKETS_S)

    def catch_up(self) -> None:
        with self._counting:
            for name, recorded in self._tail:
                with suppress(IntegrityError):
                    self._count(name, recorded)

    def _count(self, name: StreamRef, recorded: Recorded) -> None:
        match event := recorded.event:
            case e.RunFinished():
                _, started = next(earlier(self._log, name, e.RunStarted, recorded.seq))
                self._runs.labels(self._agent(started.agent), event.status).inc()
            case e.RunRefused():
                self._runs.labels(self._agent(event.agent), "refused").inc()
            case e.ModelResponded() | e.ModelFailed():
                model, failed = self._model(event.model), isinstance(event, e.ModelFailed)
                self._model_calls.labels(model, "error" if failed else "success").inc()
                self._model_time.labels(model).observe(event.duration_ms / 1000)
                self._tokens.labels(model, "input").inc(event.usage.input_tokens)
                self._tokens.labels(model, "output").inc(event.usage.output_tokens)
                if event.usage.cost is not None:
                    self._cost.labels(model).inc(event.usage.cost)
            case e.ToolFinished():
                ran = event.status != "refused"  # Otherwise a model may have made the name up.
                tool = self._tool(event.tool, new=ran)
                self._tool_calls.labels(tool, event.status).inc()
                if ran and not event.given_by:
                    self._tool_time.labels(tool).observe(event.duration_ms / 1000)
