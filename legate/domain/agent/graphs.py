"""The edges of a graph agent."""

from collections.abc import Collection, Sequence

from pydantic import ConfigDict, Field

from legate.domain.validation import unknown
from legate.domain.values import Frozen

END = "end"


class Edge(Frozen):
    """Of the edges from a node, the first is taken that has no condition, or one that holds."""

    model_config = ConfigDict(serialize_by_alias=True)

    source: str = Field(alias="from")
    to: str
    condition: str | None = None


def graph_fault(entry: str | None, nodes: Collection[str], edges: Sequence[Edge]) -> str | None:
    if END in nodes:
        return f"nodes: {END!r} is no name for a node, as an edge to it ends the graph"
    if entry not in nodes:
        return f"entry_node: {unknown('node', entry, nodes) if entry else 'name the first node'}"
    settled = set()
    for number, edge in enumerate(edges):
        for key, node, known in (("from", edge.source, nodes), ("to", edge.to, [*nodes, END])):
            if node not in known:
                return f"edges.{number}.{key}: {unknown('node', node, known)}"
        if edge.source in settled:
            return (
                f"edges.{number}: it is never taken, as an earlier edge from {edge.source!r} has "
                "no condition. To run several agents at once, use a node of type parallel"
            )
        if edge.condition is None:
            settled.add(edge.source)
    reached = {entry}
    while more := {edge.to for edge in edges if edge.source in reached} - reached:
        reached |= more
    for node in nodes:
        if node not in reached:
            return f"nodes.{node}: no edge leads to it from {entry!r}"
    return None
