"""Ask an agent, go on with the conversation, and watch the events as they are recorded."""

from _common import model, show

from legate import Agent

agent = Agent(
    "geographer",
    instruction="Answer in one sentence.",
    model=model("The capital of Portugal is Lisbon.", "It lies on the Tagus."),
)

first = agent.ask("What is the capital of Portugal?")
print(first.answer if first.success else first.error_message)

second = agent.ask(
    "Which river is it on?",
    session_id=first.session_id,
    on_event=lambda event: print(f"  event {event.seq}: {event.type}"),
)
show(second)
