"""What the maker of a format's specimen and its tests share."""

import json
import os
import shutil
from pathlib import Path

from tests.servers.base import call
from tests.servers.openai import OpenAIServer

MASTER_KEY = "the key of a specimen, which is no secret"
API_KEY = "a credential that the specimen keeps"
FOLDER = Path(__file__).parent


def enter_project(specimen):
    shutil.copytree(specimen / "project", ".", dirs_exist_ok=True)
    os.environ["LEGATE_MASTER_KEY"] = MASTER_KEY


def provider():
    """Its model takes "refund 7" for a call, and repeats a call's result."""

    def reply(body):
        last = body["messages"][-1]
        name, _, order = last["content"].partition(" ")
        is_asked = last["role"] == "user" and name in ("refund", "dispatch")
        return call(name, order=order) if is_asked else f"Noted: {last['content']}"

    return OpenAIServer(reply)


def events_of(app):
    """Each stream that can be read, with every field of every event."""
    log = app._ctx.log
    kinds = {row[0] for row in log.recorder.query("SELECT kind FROM streams")}
    return {
        f"{kind} {stream.name}": [
            [recorded.event.topic, json.loads(recorded.event.model_dump_json())]
            for recorded in log.read(stream)
        ]
        for kind in sorted(kinds)
        for stream in log.names(kind)
    }
