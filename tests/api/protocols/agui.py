"""A browser that speaks AG-UI, and a host application with a sign-in of its own."""

import json
from contextlib import contextmanager
from itertools import count

from starlette.applications import Starlette
from starlette.routing import Route

import legate


def host_of(agent, lifespan=None, **options):
    async def chat(request):
        user = request.headers["X-User"]
        return await legate.api.agui_response(request, agent, user_id=user, **options)

    return Starlette(routes=[Route("/chat", chat, methods=["POST"])], lifespan=lifespan)


class Tab:
    """Keeps its messages and state as the events tell it to."""

    _ids = count()

    def __init__(self, client, user="ann", thread="1", path="/chat", token=None):
        self.client, self.thread, self.path = client, thread, path
        self.headers = {"X-User": user, "Authorization": f"Bearer {token}"}
        self.messages, self.state, self.events = [], None, []

    def body(self, content=None, id=None, **more):
        if content is not None:
            id = id or f"m{next(self._ids)}"
            self.messages.append({"id": id, "role": "user", "content": content})
        return {"threadId": self.thread, "runId": "r", "messages": self.messages} | more

    def post(self, content=None, **more):
        return self.client.post(self.path, json=self.body(content, **more), headers=self.headers)

    @contextmanager
    def opened(self, content=None, **more):
        body, self.events = self.body(content, **more), []
        with self.client.stream("POST", self.path, json=body, headers=self.headers) as response:
            assert response.status_code == 200, response.read()
            lines = (line for line in response.iter_lines() if line.startswith("data: "))
            yield (self._apply(json.loads(line[6:])) for line in lines)

    def run(self, content=None, **more):
        """The last event."""
        with self.opened(content, **more) as events:
            return list(events)[-1]

    def waits(self, content=None, **more):
        return self.run(content, **more)["outcome"].get("interrupts", [])

    @property
    def said(self):
        return [m["content"] for m in self.messages if m["role"] != "tool" and "content" in m]

    @property
    def types(self):
        return [event["type"] for event in self.events]

    def _apply(self, event):
        self.events.append(json.loads(json.dumps(event)))
        match event["type"]:
            case "MESSAGES_SNAPSHOT":
                self.messages = event["messages"]
            case "STATE_SNAPSHOT":
                self.state = event["snapshot"]
            case "TEXT_MESSAGE_START":
                assert event["messageId"] not in [each["id"] for each in self.messages]
                message = {"id": event["messageId"], "role": event["role"], "content": ""}
                self.messages.append(message)
            case "TEXT_MESSAGE_CONTENT":
                (message,) = (m for m in self.messages if m["id"] == event["messageId"])
                message["content"] += event["delta"]
        return event


def until(events, type):
    return next(event for event in events if event["type"] == type)
