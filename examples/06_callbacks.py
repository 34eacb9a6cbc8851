"""The six callbacks, in the order that they run. One that returns a value changes the run."""

import re

from _common import model, show

from legate import Agent, tool
from legate.testing import call


@tool(effect="read")
def find_payment(order: str) -> str:
    """How an order was paid for."""
    return f"{order}: 30 euros, card 4111111111111111"


def before_agent(context):
    print("before agent:", context.input)


def before_model(request, context):
    print("before model:", request.messages[-1].text)


def after_model(reply, context):
    print("after model:", reply.text or f"calls {reply.calls[0].name}")


def before_tool(tool, arguments, context):
    print("before tool:", arguments)


def after_tool(tool, arguments, context, result):
    # The log still keeps the result as the tool gave it.
    print("after tool: hiding the card number from the model")
    return re.sub(r"\d{12}(?=\d{4})", "****", result)


def after_agent(context, answer):
    print("after agent: signing the answer")
    return f"{answer} (Accounts)"


agent = Agent(
    "accounts",
    instruction="Look payments up with your tool.",
    tools=[find_payment],
    model=model(call("find_payment", order="A-7"), "With the card that ends in 1111."),
    before_agent_callback=before_agent,
    before_model_callback=before_model,
    after_model_callback=after_model,
    before_tool_callback=before_tool,
    after_tool_callback=after_tool,
    after_agent_callback=after_agent,
)
show(agent.ask("How did I pay for order A-7?"))
