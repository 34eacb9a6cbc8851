"""Sending spans with OpenTelemetry's own exporter, which reads its own variables."""

import logging
from collections.abc import Callable, Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from legate.application.telemetry.spans import Span

# It would write several lines for every batch that fails. Legate writes one an outage.
logging.getLogger(OTLPSpanExporter.__module__).addHandler(logging.NullHandler())


class Collector:
    def __init__(self, app_name: str, version: str) -> None:
        self._scope = InstrumentationScope("legate", version)
        self._exporter = OTLPSpanExporter()
        self._resource = Resource.create()
        if str(self._resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            self._resource = self._resource.merge(Resource({SERVICE_NAME: app_name}))

    def export(
        self, batch: Sequence[tuple[int, Span]], mask: Callable[[str], str], content: bool
    ) -> bool:
        """Send spans, each with its trace's id; True if taken. Error messages need `content`."""
        spans = [self._readable(trace, span, mask, content) for trace, span in batch]
        return self._exporter.export(spans) is SpanExportResult.SUCCESS

    def _readable(
        self, trace: int, span: Span, mask: Callable[[str], str], content: bool
    ) -> ReadableSpan:
        assert span.closed
        attributes, status = span.attributes, Status()
        if span.error:
            message = getattr(span.closed.event, "error", None) if content else None
            attributes = attributes | {"error.type": span.error}
            status = Status(StatusCode.ERROR, message and mask(message))
        return ReadableSpan(
            mask(f"{span.operation} {span.subject}".strip()),
            _context(trace, span.id),
            _context(trace, span.parent) if span.parent else None,
            self._resource,
            {name: mask(v) if isinstance(v, str) else v for name, v in attributes.items()},
            [Event(name, values, time * 1000) for name, time, values in span.moments],
            kind=SpanKind.CLIENT if span.operation == "chat" else SpanKind.INTERNAL,
            status=status,
            start_time=span.start * 1000,
            end_time=max(span.start, span.closed.time) * 1000,  # A clock can be set back.
            instrumentation_scope=self._scope,
        )


def _context(trace: int, span: int) -> SpanContext:
    return SpanContext(trace, span, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))
