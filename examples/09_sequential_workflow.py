"""Three agents in a row. Each leaves its answer under a key, for the next one's instruction."""

from _common import model, show, trace

from legate import Agent, tool
from legate.testing import call


@tool(effect="read")
def monthly_sales() -> dict[str, int]:
    """Lamps sold in each month of the last quarter."""
    return {"July": 120, "August": 150, "September": 210}


gatherer = Agent(
    "gatherer",
    instruction="Fetch the sales figures, and list them.",
    tools=[monthly_sales],
    output_key="figures",
    model=model(call("monthly_sales"), "July 120, August 150, September 210."),
)
analyst = Agent(
    "analyst",
    instruction="State the trend in these figures: {{ figures }}",
    output_key="trend",
    model=model("Up 75% from July to September."),
)
reporter = Agent(
    "reporter",
    instruction="Write one sentence for the board about this trend: {{ trend }}",
    model=model("Lamp sales rose every month, and ended the quarter 75% higher."),
)
pipeline = Agent("sales_report", type="sequential", sub_agents=[gatherer, analyst, reporter])
show(pipeline.ask("Report on last quarter's sales.", on_event=trace))
