"""The demo's job: a shop's agent finds an order and refunds it."""

import os
import uuid
from datetime import datetime
from importlib.resources import files

from legate.application.agent import Agent
from legate.application.app import Legate, core_of
from legate.application.demo_shop import AGENT, ORDERS, TOOLS
from legate.application.recording import OnEvent
from legate.application.results import Result
from legate.models.registry import DEFAULT_MODEL

TASK = "Order A-1042 arrived broken. Find the order, then refund its price."


def demo_model(app: Legate) -> str:
    """The configured model, or with none one that needs no key."""
    has_key = os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY")
    return core_of(app).settings.model or (DEFAULT_MODEL if has_key else "local/default")


def run_live(app: Legate, on_event: OnEvent) -> Result:
    """The model is unloaded by the time that this returns."""
    with Agent(
        AGENT,
        description="Refunds the orders of an imaginary shop",
        instruction="You handle the refunds of a lamp shop.",
        tools=list(TOOLS.values()),
        model=demo_model(app),
        app=app,
    ) as agent:
        return agent.ask(TASK, on_event=on_event)


def load_recording(app: Legate) -> tuple[str, str, datetime]:
    """Import an export of a live demo. Gives the new session, and its model and time."""
    recording = files("legate.application").joinpath("demo_recording.json").read_bytes()
    session = app.sessions.import_file(recording, new_id=str(uuid.uuid4()))
    reply = next(e for e in app.sessions.events(session.id) if e.type == "model.responded")
    return session.id, reply.data["model"], reply.time


def did_the_job(app: Legate, session_id: str) -> bool:
    """Whether the whole price was refunded, once, and the run succeeded."""
    calls = app.sessions.tool_calls(session_id)
    paid = [c.arguments["amount"] for c in calls if (c.tool, c.status) == ("refund", "success")]
    succeeded = app.sessions.get(session_id).status == "success"
    return succeeded and [float(amount) for amount in paid] == [ORDERS["A-1042"]["price"]]
