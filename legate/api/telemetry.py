"""`/metrics`, and the middleware that counts requests."""

import time
from http import HTTPMethod

from fastapi import Depends, FastAPI, Response
from prometheus_client import Counter, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from legate.api import problems
from legate.api.access import Guard
from legate.application.telemetry.metrics import OTHER, Metrics


class _Exposition(Response):
    media_type = "text/plain; version=0.0.4"


def install(app: FastAPI, metrics: Metrics, guard: Guard) -> None:
    count = metrics.counter("http_requests", "Requests answered.", "method", "operation", "status")
    duration = metrics.histogram("http_request", "The time until the headers.", "operation")
    app.add_middleware(_CountRequests, count, duration)

    @app.get(
        "/metrics",
        tags=["health"],
        dependencies=[Depends(guard)],
        response_class=_Exposition,
        responses=problems.declared(401, 429, 503),
    )
    def get_metrics() -> bytes:
        """Counters and gauges, in Prometheus's text format."""
        metrics.catch_up()
        return generate_latest(metrics.registry)


class _CountRequests:
    def __init__(self, app: ASGIApp, count: Counter, duration: Histogram) -> None:
        self._app = app
        self._count = count
        self._duration = duration

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, answered = time.perf_counter(), False

        async def counting(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                self._observe(scope, message["status"], began)
            await send(message)

        try:
            return await self._app(scope, receive, counting)
        except Exception:
            if not answered:  # The 500 is sent from outside every middleware.
                self._observe(scope, 500, began)
            raise

    def _observe(self, scope: Scope, status: int, began: float) -> None:
        """Count a request by its route's name, since a client can send any path and method."""
        operation = getattr(scope.get("route"), "name", None) or OTHER
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else OTHER
        self._count.labels(method, operation, status).inc()
        self._duration.labels(operation).observe(time.perf_counter() - began)
