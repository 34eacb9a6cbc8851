"""Start and stop an agent yourself, so that a missing key or tool shows before the first task."""

from _common import model, show

from legate import Agent
from legate.testing import call

agent = Agent(
    "parrot",
    instruction="Pass the user's words to the echo tool, and report what comes back.",
    tools=["echo"],
    model=model(call("echo", message="Testing, one, two"), "I heard: Testing, one, two"),
)

agent.start()
try:
    print("running:", agent.running)
    show(agent.ask("Testing, one, two"))
finally:
    agent.stop()  # `with agent:` does both.
print("running:", agent.running)
