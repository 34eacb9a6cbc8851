"""A loop runs its agents round after round, until a condition on the state holds."""

from _common import model, show, trace

from legate import Agent, tool


@tool(effect="read")
def count_words(text: str) -> int:
    """How many words a text has."""
    return len(text.split())


shortener = Agent(
    "shortener",
    instruction="Write a shorter slogan than the last one. Reply with the slogan alone.",
    output_key="slogan",
    model=model(
        "Our lamps bring warm light to every room you love",
        "Warm light for every room you love",
        "Warm light, every room",
    ),
)
counter = Agent(
    "word_counter",
    type="tool",
    tools=[count_words],
    arguments={"text": "{{ slogan }}"},
    output_key="words",
)
loop = Agent(
    "slogan_loop",
    type="loop",
    sub_agents=[shortener, counter],
    loop_condition="words <= 5",
    max_iterations=5,
    answer="Chosen: {{ slogan }}",
)
show(loop.ask("A slogan for a lamp shop, please.", on_event=trace))
