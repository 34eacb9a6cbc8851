"""An OTLP receiver on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.api.serving import eventually


class Receiver(ThreadingHTTPServer):
    """It answers with `status`, once `open` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.status, self.open, self.asked = 200, threading.Event(), []
        self.bodies, self.spans, self.services = [], [], set()
        self.open.set()

    def of(self, session_id, runs=1):
        """The root spans of a session's runs, once they have come."""

        def found():
            own = [s for s in self.spans if values(s)["gen_ai.conversation.id"] == session_id]
            return [span for span in own if "gen_ai.agent.version" in values(span)]

        assert eventually(lambda: len(found()) >= runs)
        return found()

    def below(self, span):
        place = span.trace_id, span.span_id
        children = [each for each in self.spans if (each.trace_id, each.parent_span_id) == place]
        return sorted(children, key=lambda each: values(each)["legate.seq"])

    def outline(self, span, depth=0):
        lines = [line for each in self.below(span) for line in self.outline(each, depth + 1)]
        return ["  " * depth + span.name, *lines]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        server.asked.append((self.path, self.headers))
        server.open.wait()
        if (status := server.status) == 200:
            server.bodies.append(body)
            (sent,) = ExportTraceServiceRequest.FromString(body).resource_spans
            server.services.add(values(sent.resource)["service.name"])
            server.spans += [span for scope in sent.scope_spans for span in scope.spans]
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,)).start()
        try:
            yield receiver
        finally:
            receiver.open.set()
            receiver.shutdown()


def values(holder):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes
    }
