"""Builders that the remote adapters' tests share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import pytest
from pydantic import BaseModel

from legate.domain.messages import Message, ModelError, Reply, Request, ToolSpec
from legate.domain.values import Json
from legate.models import concessions
from legate.models.base import Model
from legate.models.registry import resolve_model
from tests.servers.base import Server

HELLO = Message(role="user", text="Hello.")
VARIABLES = (
    "GOOGLE_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OLLAMA_HOST",
)


class Peer:
    """An adapter and the server that it talks to."""

    def __init__(self, server: Server, streamed: bool) -> None:
        self.server = server
        self.streamed = streamed
        self.model: Model = resolve_model(server.model)
        self.deltas: list[str] = []

    async def ask(self, *messages: Message, system: str = "", **options: Json) -> Reply:
        request = Request(self.model.name, system, messages or [HELLO], **options)
        return await self.model.respond(request, self.deltas.append if self.streamed else None)

    async def failure(self, *messages: Message, **options: Json) -> ModelError:
        with pytest.raises(ModelError) as raised:
            await self.ask(*messages, **options)
        return raised.value

    @property
    def sent(self) -> Json:
        return self.server.requests[-1]


@contextmanager
def connected(server: Server, streamed: bool = False) -> Iterator[Peer]:
    """Start a server, and give an adapter that is led to it."""
    with server, pytest.MonkeyPatch.context() as patch:
        for variable in VARIABLES:
            patch.setenv(variable, server.env.get(variable, ""))
        # A later server may get the same port.
        patch.setattr(concessions, "learned", {})
        yield Peer(server, streamed)


def peer_fixture(*servers: Callable[[], Server]) -> Json:
    """A fixture that gives a Peer for each server, streamed and not."""
    cases = [
        pytest.param((server, streamed), id=f"{server.__name__}-{mode}")
        for server in servers
        for streamed, mode in ((False, "plain"), (True, "streamed"))
    ]

    @pytest.fixture(params=cases)
    def peer(request: pytest.FixtureRequest) -> Iterator[Peer]:
        make, streamed = request.param
        with connected(make(), streamed) as peer:
            yield peer

    return peer


def tool(name: str = "add", parameters: Json = None) -> ToolSpec:
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    chosen = schema if parameters is None else parameters
    return ToolSpec(name=name, description="A tool.", parameters=chosen, effect="read")


def exchange(reply: Reply, result: str = "ok") -> list[Message]:
    """A reply and its calls' results as history, after a trip through JSON like the log's."""
    said = Message(role="assistant", text=reply.text, calls=reply.calls, opaque=reply.opaque)
    results = [Message(role="tool", text=result, tool=c.name, call_id=c.id) for c in reply.calls]
    return [Message.model_validate_json(said.model_dump_json()), *results]


class Node(BaseModel):
    label: str
    children: list["Node"]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: dict[str, Json]


def arguments(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


AWKWARD_SCHEMAS = {
    "dialect": {"$schema": "http://json-schema.org/draft-07/schema#", **arguments(a={})},
    "reference": {
        **arguments(cat={"$ref": "#/$defs/Cat", "description": "The cat."}),
        "$defs": {"Cat": Cat.model_json_schema()},
    },
    "sibling": arguments(a={"type": "string"}, b={"$ref": "#/properties/a"}),
    "recursive": Node.model_json_schema(),
    "nullable": arguments(a={"anyOf": [{"type": "string"}, {"type": "null"}]}),
    "open": {"type": "object", "additionalProperties": {"type": "integer"}},
    "closed": {**arguments(a=True), "additionalProperties": False},
    "integer_enum": arguments(a={"type": "integer", "enum": [1, 2, 3]}),
    "bare_array": arguments(a={"type": "array"}),
    "pair": arguments(a={"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}),
    "union": {"anyOf": [Cat.model_json_schema(), Dog.model_json_schema()]},
    "no_parameters": {"type": "object", "properties": {}},
    "empty": {},
}
