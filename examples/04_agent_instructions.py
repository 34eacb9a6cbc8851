"""The instruction is the system prompt: it decides what an agent takes on. It can show state."""

from _common import model, show

from legate import Agent, Legate

baker = Agent(
    "baker",
    instruction="You give baking advice in {{ units }} units. Politely decline all else.",
    model=model("Bake it at 230 C for 40 minutes.", "Sorry, I can only help with baking."),
)

for request in ("How do I bake a sourdough loaf?", "Which shares should I buy?"):
    print(">", request)
    result = baker.ask(request, state={"units": "metric"})
    show(result)

sessions = Legate().sessions
asked = next(e for e in sessions.events(result.session_id) if e.type == "model.requested")
print("\nThe model was told:", sessions.request(result.session_id, asked.seq).system)
