"""The model picks a tool for each request. One of them hands the task to another agent."""

from _common import model, show, trace

from legate import Agent
from legate.testing import call

translator = Agent(
    "translator",
    description="Translates into French",
    instruction="Reply with the French translation alone.",
    model=model("Bonne chance !"),
)
assistant = Agent(
    "assistant",
    instruction="Use the tool that fits. Delegate translations to the agent `translator`.",
    tools=["calculator", "random_number", "echo", "delegate_task"],
    can_delegate_to=[translator],
    model=model(
        call("calculator", operand1=84, operand2=6, operation="divide"),
        "Each of you pays 14.",
        call("random_number", min=1, max=6),
        "The die is cast.",
        call("delegate_task", target_agent_name="translator", task="Good luck!"),
        "In French: Bonne chance !",
    ),
)

for request in ("Split a bill of 84 among 6.", "Roll a die.", "Put 'Good luck!' into French."):
    print(">", request)
    show(assistant.ask(request, on_event=trace))
