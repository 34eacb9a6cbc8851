"""A sender and a receiver of signed deliveries, written without Legate's own signing code."""

import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from legate import Agent
from legate.testing import FunctionModel

SECRET = "marker-7f3a9c-signing-key"


def sign(body, secret=SECRET):
    return "sha256=" + hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()


def deliver(client, agent, body, headers=(), secret=SECRET, path="/webhooks/agents/{}/trigger"):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    sent = {"Content-Type": "application/json", "Authorization": "none"}
    sent |= {"X-Hub-Signature-256": sign(body, secret)} if secret else {}
    return client.post(path.format(agent), content=body, headers=sent | dict(headers))


def echo(app, name, **webhook):
    """An agent that answers with its input."""
    model = FunctionModel(lambda request: request.messages[-1].text)
    return Agent(name, model=model, planning_strategy="react", webhook=webhook, app=app)


class Receiver:
    """Answers with each of `statuses`, and then with `status`. While `gate` is shut, it hangs."""

    def __init__(self, *statuses, status=204):
        self.statuses, self.status, self.got, self.times = list(statuses), status, [], []
        self.gate = threading.Event()
        self.gate.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.statuses.pop(0) if receiver.statuses else receiver.status
                receiver.times.append(time.monotonic())
                receiver.got.append((self.headers, body))
                receiver.gate.wait()
                self.send_response_only(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A sender that was stopped has hung up.
        self.url = f"http://127.0.0.1:{self._server.server_port}/events"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def events(self):
        return [json.loads(body) for _, body in self.got]

    @property
    def answers(self):
        return [event["data"]["answer"] for event in self.events]

    def close(self):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()
