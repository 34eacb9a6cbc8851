"""Finding the runs that have ended, and the traces that they belong to."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from legate.application.context import AppContext
from legate.application.repositories.sessions import fold, parent_of
from legate.application.telemetry.content import content_of
from legate.application.telemetry.metrics import Metrics
from legate.application.telemetry.spans import Span, span_id, spans_of, trace_id
from legate.application.telemetry.tail import Tail, earlier
from legate.domain.errors import ConfigurationError, IntegrityError, StoreError
from legate.domain.session.events import RunFinished, RunStarted, ToolStarted
from legate.extras import missing_extra
from legate.store.recorder import PAGE, StreamRef

if TYPE_CHECKING:
    from legate.application.telemetry.otlp import Collector

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_LAST_SEND_S = 2

_logger = logging.getLogger("legate")


def open_traces(ctx: AppContext, metrics: Metrics, version: str) -> "Traces | None":
    """Make the sender of traces, if OpenTelemetry's variables name a collector."""
    endpoint, protocol = _setting("ENDPOINT"), _setting("PROTOCOL")
    off = _word("OTEL_SDK_DISABLED") == "true" or _word("OTEL_TRACES_EXPORTER") == "none"
    if off or not endpoint:
        return None
    if not endpoint.startswith(("http://", "https://")):
        raise ConfigurationError("OTEL_EXPORTER_OTLP_ENDPOINT is a URL with http:// or https://")
    if protocol not in (None, "http/protobuf"):
        raise ConfigurationError(
            f"traces are sent as http/protobuf, but OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}; "
            "change it, or set OTEL_TRACES_EXPORTER=none"
        )
    try:
        from legate.application.telemetry.otlp import Collector
    except ImportError:
        raise missing_extra("otel") from None
    content = _word(_CONTENT) in ("true", "span_only", "span_and_event")
    return Traces(ctx, metrics, Collector(ctx.settings.app_name, version), content)


class Traces:
    """Sends finished runs as spans. While the collector is slow, the rest wait in the log."""

    def __init__(
        self, ctx: AppContext, metrics: Metrics, collector: "Collector", content: bool
    ) -> None:
        self._ctx = ctx
        self._collector = collector
        self._content = content
        self._tail = Tail(ctx.log, RunFinished)
        self._sending = threading.Lock()
        self._counted = metrics.counter("spans", "Spans offered to the collector.", "status")
        self._unsent: Iterator[tuple[int, Span]] | None = None
        self._failing = False

    def send(self) -> None:
        """Send the spans of the runs that have ended, until a batch is not taken."""
        size = 16 if self._content else 512  # A span with content can hold a whole conversation.
        with self._sending:
            self._unsent = self._unsent or self._new_spans()
            while batch := list(islice(self._unsent, size)):
                self._ctx.log.recorder.sync()  # Spans cite positions.
                taken = self._collector.export(batch, self._ctx.masker(), self._content)
                self._counted.labels("sent" if taken else "dropped").inc(len(batch))
                if not (taken or self._failing):  # Once, rather than for every batch.
                    _logger.error("the collector takes no spans; they are dropped until it does")
                self._failing = not taken
                if not taken:
                    return
            self._unsent = None

    def send_last(self) -> None:
        """Send what is left, but give up soon, so that a silent collector cannot delay a stop."""

        def send() -> None:
            with suppress(StoreError):  # It has been closed meanwhile.
                self.send()

        thread = threading.Thread(target=send, daemon=True)
        thread.start()
        thread.join(_LAST_SEND_S)

    def _new_spans(self) -> Iterator[tuple[int, Span]]:
        for name, finished in self._tail:
            with suppress(IntegrityError):
                yield from self._of_run(name, finished.seq)

    def _of_run(self, name: StreamRef, end: int) -> Iterator[tuple[int, Span]]:
        log = self._ctx.log
        start, started = next(earlier(log, name, RunStarted, end))
        trace, parent = self._place_of(name, started.run_id)
        count = end - start + 1
        events = islice(log.read(name, start - 1, min(count + 1, PAGE)), count)
        session = fold(log.read(name), end)[0] if self._content else None
        for span in spans_of(events, parent):
            span.attributes |= {
                "gen_ai.operation.name": span.operation,
                "gen_ai.conversation.id": name.name,
                "legate.run.id": started.run_id,
                "legate.seq": span.opened.seq,
            }
            if session:
                span = replace(span, attributes=span.attributes | content_of(span, session))
            yield trace, span

    def _place_of(self, name: StreamRef, run_id: str) -> tuple[int, int | None]:
        """A run's trace and, for a task or a job, the span of the call that began it."""
        log = self._ctx.log
        if (stream_id := parent_of(log, name)) and (above := log.recorder.name_of(stream_id)):
            for _, call in earlier(log, above, ToolStarted, None):
                if call.session == name.name:
                    trace, _ = self._place_of(above, call.run_id)
                    return trace, span_id(stream_id, call.run_id, *call.address)
        return trace_id(name.stream_id, run_id), None


def _setting(name: str) -> str | None:
    variables = (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, map(os.environ.get, variables)), None)


def _word(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
