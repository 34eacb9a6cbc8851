"""A tool reads and writes state. A key's prefix says which sessions share it."""

from _common import model, show

from legate import Agent, Legate, ToolContext, tool
from legate.testing import call


@tool
def borrow(title: str, context: ToolContext) -> str:
    """Lend a book to the reader."""
    context.state["temp:last_title"] = title
    context.state.append("user:books", title)
    context.state.add("app:loans")
    return f"Collect it at the {context.state['branch']} branch."


librarian = Agent(
    "librarian",
    instruction="Lend the book that the reader asks for.",
    tools=[borrow],
    model=model(
        call("borrow", title="Emma"),
        "Emma is waiting at Harbour.",
        call("borrow", title="Dracula"),
        "Dracula is waiting at Hill.",
        call("borrow", title="Ulysses"),
        "Ulysses is waiting at Hill.",
    ),
)

sessions = Legate().sessions
visits = [("ada", "Harbour", "Emma"), ("ada", "Hill", "Dracula"), ("ben", "Hill", "Ulysses")]
for reader, branch, title in visits:
    result = librarian.ask(f"May I borrow {title}?", user_id=reader, state={"branch": branch})
    show(result)
    print(f"  {reader}:", sessions.state(result.session_id))

print("\nThe last session's events:")
for event in sessions.events(result.session_id):
    print(f"{event.seq:4} {event.type}")
