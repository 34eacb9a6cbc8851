"""Make a tool of a function. Its signature and docstring are what the model sees."""

from typing import Annotated, Literal

from _common import model, show, trace
from pydantic import Field

from legate import Agent, tool
from legate.testing import call


@tool(effect="read")
def postage(
    grams: Annotated[int, Field(gt=0, description="The parcel's weight")],
    zone: Literal["home", "abroad"] = "home",
) -> float:
    """The price of sending a parcel, in euros."""
    return (4 if zone == "home" else 9) + grams / 500


print("called directly:", postage(250))

clerk = Agent(
    "post_office",
    instruction="Quote prices with your tool.",
    tools=[postage],
    model=model(call("postage", grams=1500, zone="abroad"), "That comes to 12 euros."),
)
show(clerk.ask("How much is it to send 1.5 kg abroad?", on_event=trace))
