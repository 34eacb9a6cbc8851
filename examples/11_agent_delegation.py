"""A manager hands a task to a specialist: by its model's choice, and then by yours."""

from _common import model, show, trace

from legate import Agent
from legate.testing import call

mathematician = Agent(
    "mathematician",
    description="Does arithmetic exactly",
    instruction="Use the calculator.",
    tools=["calculator"],
    model=model(
        call("calculator", operand1=38, operand2=24, operation="multiply"),
        "912",
        call("calculator", operand1=912, operand2=16, operation="divide"),
        "57 for each shop.",
    ),
)
manager = Agent(
    "manager",
    instruction="Never do arithmetic yourself: hand it to the mathematician.",
    can_delegate_to=[mathematician],
    model=model(
        call("agent_transfer_to_mathematician", task="Multiply 38 by 24."),
        "You have 912 bulbs.",
    ),
)

result = manager.ask("We have 38 boxes of 24 bulbs. How many bulbs is that?", on_event=trace)
show(result)

# The manager's own model is not called for this one.
show(manager.transfer_to(mathematician, "Share them among 16 shops.", session_id=result.session_id))
