"""The demo's job: a shop's agent finds an order and refunds it."""

import os
import uuid
from datetime import datetime
from importlib.resources import files

from legate.application.agents.agent import Agent
from legate.application.app import Legate
from legate.application.results import OnEvent, Result
from legate.demo.shop import AGENT, ORDERS, TOOLS

TASK = "Order A-1042 arrived broken. Find the order, then refund its price."


def demo_model(app: Legate) -> str:
    """The configured model; else the default one if there is a key for it; else a local one."""
    has_key = os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY")
    return app.config.default_model if app.config.model or has_key else "local/default"


def run_live(app: Legate, on_event: OnEvent) -> Result:
    """Run the job on a real model, and unload the model again."""
    with Agent(
        AGENT,
        description="Refunds the orders of an imaginary shop",
        instruction="You handle the refunds of a lamp shop.",
        tools=TOOLS,
        planning_strategy="plan",
        model=demo_model(app),
        app=app,
    ) as agent:
        return agent.ask(TASK, on_event=on_event)


def load_recording(app: Legate) -> tuple[str, str, datetime]:
    """Import an export of a live demo. Returns the session's id, its model and its time."""
    recording = files("legate.demo").joinpath("recording.json").read_bytes()
    session = app.sessions.import_file(recording, new_id=str(uuid.uuid4()))
    reply = next(e for e in app.sessions.events(session.id) if e.type == "model.responded")
    return session.id, reply.data["model"], reply.time


def did_the_job(app: Legate, session_id: str) -> bool:
    """Whether the whole price was refunded, once, and the run succeeded."""
    calls = app.sessions.tool_calls(session_id)
    paid = [c.arguments["amount"] for c in calls if (c.tool, c.status) == ("refund", "success")]
    succeeded = app.sessions.get(session_id).status == "success"
    return succeeded and [float(amount) for amount in paid] == [ORDERS["A-1042"]["price"]]
