"""Metrics and traces."""

import asyncio
import time
from functools import partial
from http import HTTPMethod

from fastapi import Depends, FastAPI, Response
from prometheus_client import generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from legate.api import problems
from legate.api.service import Service
from legate.application.app import core_of
from legate.application.telemetry.metrics import OTHER, Metrics
from legate.application.telemetry.traces import open_traces


class _Exposition(Response):
    media_type = "text/plain; version=0.0.4"


def install(app: FastAPI, service: Service) -> None:
    core = core_of(service.legate)
    core.masker()  # So that the lines before the first run are masked too.
    metrics = Metrics(core, service.dispatcher)
    service.chores["the metrics cannot follow the log"] = partial(
        asyncio.to_thread, metrics.catch_up
    )
    if traces := open_traces(core, metrics):
        service.chores["the traces cannot follow the log"] = partial(asyncio.to_thread, traces.send)
        service.on_stop.append(traces.send_last)
    app.add_middleware(_CountRequests, _Requests(metrics))

    @app.get(
        "/metrics",
        tags=["health"],
        dependencies=[Depends(service.guard)],
        response_class=_Exposition,
        responses=problems.declared(401, 429, 503),
    )
    def get_metrics() -> bytes:
        """Counters and gauges, in Prometheus's text format."""
        metrics.catch_up()
        return generate_latest(metrics.registry)


class _Requests:
    def __init__(self, metrics: Metrics) -> None:
        self._count = metrics.counter(
            "http_requests", "Requests answered.", "method", "operation", "status"
        )
        self._time = metrics.histogram("http_request", "The time until the headers.", "operation")

    def add(self, scope: Scope, status: int, seconds: float) -> None:
        """By the route's name, since a path and a method are whatever a client sends."""
        operation = getattr(scope.get("route"), "name", None) or OTHER
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else OTHER
        self._count.labels(method, operation, status).inc()
        self._time.labels(operation).observe(seconds)


class _CountRequests:
    def __init__(self, app: ASGIApp, requests: _Requests) -> None:
        self._app = app
        self._requests = requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, answered = time.perf_counter(), False

        async def counting(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                self._requests.add(scope, message["status"], time.perf_counter() - began)
            await send(message)

        try:
            return await self._app(scope, receive, counting)
        except Exception:
            if not answered:  # The 500 is sent from outside every middleware.
                self._requests.add(scope, 500, time.perf_counter() - began)
            raise
