"""A compiled LangGraph graph as one recorded step. A replay takes its result from the log."""

from typing import TypedDict

from _common import model, show
from langgraph.graph import END, START, StateGraph

from legate import Agent, Legate, tool


class Order(TypedDict):
    lamps: int
    total: float


builder = StateGraph(Order)
builder.add_node("price", lambda order: {"total": order["lamps"] * 25})
builder.add_node("discount", lambda order: {"total": order["total"] * 0.9})
builder.add_edge(START, "price")
builder.add_conditional_edges("price", lambda order: "discount" if order["lamps"] >= 10 else END)
graph = builder.compile()
graph_runs = 0


@tool(effect="read")
async def price_order(lamps: int) -> Order:
    """Price an order, with any discount."""
    global graph_runs
    graph_runs += 1
    return await graph.ainvoke({"lamps": lamps})


pricing = Agent(
    "pricing",
    type="tool",
    tools=[price_order],
    arguments={"lamps": "{{ lamps }}"},
    output_key="order",
)
writer = Agent(
    "quote_writer",
    instruction="Quote {{ order.total }} euros for {{ order.lamps }} lamps, in one sentence.",
    model=model("Your 12 lamps come to 270 euros."),
)
quote = Agent("quote", type="sequential", sub_agents=[pricing, writer])

result = quote.ask("What will my order cost?", state={"lamps": 12})
show(result)

sessions = Legate().sessions
print("recorded:", sessions.state(result.session_id)["order"])
print("graph runs:", graph_runs)
print("identical replays:", sessions.replay(result.session_id).identical)
print("graph runs after the replay:", graph_runs)
