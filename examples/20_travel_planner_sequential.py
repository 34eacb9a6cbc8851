"""A trip planned in four stages, each of which builds on those before it."""

from _common import model, show, trace

from legate import Agent
from legate.testing import call

destination = Agent(
    "destination",
    instruction="Choose one city for the traveller, and say why in a sentence.",
    output_key="city",
    model=model("Porto, for its food and its walkable old town."),
)
itinerary = Agent(
    "itinerary",
    instruction="Plan the days, in a few words each, for this choice: {{ city }}",
    output_key="days",
    model=model("Day 1 Ribeira, day 2 Bolhao market, day 3 the coast at Foz."),
)
costs = Agent(
    "costs",
    instruction="Estimate the cost in euros, with the calculator, of: {{ days }}",
    tools=["calculator"],
    output_key="cost",
    model=model(
        call("calculator", operand1=3, operand2=140, operation="multiply"),
        "About 420 euros, at 140 a day.",
    ),
)
summary = Agent(
    "trip_summary",
    instruction="Sum the trip up in two sentences.",  # It is shown the earlier answers anyway.
    model=model("Spend three days in Porto, between river, market and sea. Allow 420 euros."),
)
planner = Agent(
    "travel_sequential", type="sequential", sub_agents=[destination, itinerary, costs, summary]
)
show(planner.ask("Three days in Europe in May. I like food and walking.", on_event=trace))
