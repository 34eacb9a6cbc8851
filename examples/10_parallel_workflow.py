"""Two agents work on one question at once, and a template merges their answers."""

from _common import model, show

from legate import Agent

market = Agent(
    "market_analyst",
    instruction="Judge the demand, in one sentence.",
    output_key="demand",
    model=model("Students want cheap desk lamps, and no shop nearby has them."),
)
risk = Agent(
    "risk_analyst",
    instruction="Name the greatest risk, in one sentence.",
    output_key="danger",
    model=model("The town empties for three months each summer."),
)
panel = Agent(
    "panel",
    type="parallel",
    sub_agents=[market, risk],
    answer="Demand: {{ demand }}\nRisk: {{ danger }}",
)


def progress(event):
    if event.type.startswith("child."):
        print(f"  {event.type} {event.data['agent']}")


show(panel.ask("Should we open a lamp shop near the university?", on_event=progress))
