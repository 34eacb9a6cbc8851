"""A trip researched by three agents at once, and then written up by a fourth."""

from _common import model, show, trace

from legate import Agent


def researcher(topic: str, scripted: str) -> Agent:
    return Agent(
        f"{topic}_researcher",
        instruction=f"Advise on the trip's {topic} alone, in one sentence.",
        model=model(scripted),
    )


research = Agent(
    "trip_research",
    type="parallel",
    sub_agents=[
        researcher("transport", "Take the metro from the airport, and walk from there."),
        researcher("lodging", "Cedofeita has quiet guest houses."),
        researcher("sights", "See Ribeira and the cellars of Gaia."),
    ],
    child_timeout=300,  # One slow researcher does not hold up the plan for ever.
)
writer = Agent(
    "trip_writer",
    instruction="Make a short plan of the research that you are given.",
    model=model("Ride the metro in, sleep in Cedofeita, and give a day each to Ribeira and Gaia."),
)
planner = Agent("travel_parallel", type="sequential", sub_agents=[research, writer])
show(planner.ask("A weekend in Porto, arriving by air.", on_event=trace))
