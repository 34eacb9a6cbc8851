"""Run the graph that the folder `project` defines in YAML. It cycles until a draft passes."""

import os
from pathlib import Path

from _common import model, show, trace

from legate import Agent, configure

# Legate finds a project from the working folder. This one keeps a store of its own.
os.chdir(Path(__file__).parent / "project")
configure(home=".legate")

# The graph names no model, so it takes that of the agent above it.
desk = Agent(
    "news_desk",
    type="sequential",
    sub_agents=["announcement"],
    model=model(
        "We are closed for a while.",
        '{"ok": false, "advice": "Say when the shop opens again."}',
        "We are closed for stocktaking, and open again on 4 May.",
        '{"ok": true, "advice": ""}',
    ),
)
show(desk.ask("Announce that we are closed for stocktaking until 4 May.", on_event=trace))
