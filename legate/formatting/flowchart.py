"""Draw a team of agents as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Mapping
from itertools import count, pairwise

from legate.domain.agent.definition import WORKFLOWS, Definition
from legate.domain.agent.graphs import END


def flowchart(team: Mapping[str, Definition]) -> str:
    """Draw the team's first agent. A workflow is a box; a dotted arrow is a delegation."""
    chart = _Chart(team)
    root = next(iter(team))
    chart.draw(root, root, 1)
    delegations = chart.delegations()
    return "\n".join(["flowchart TD", *chart.lines, *delegations]) + "\n"


class _Chart:
    def __init__(self, team: Mapping[str, Definition]) -> None:
        self.lines: list[str] = []
        self._team = team
        self._ids = (f"n{number}" for number in count(1))
        self._drawn: dict[str, str] = {}

    def draw(self, name: str, label: str, depth: int) -> str:
        """Add an agent's node and return its id. Its members are drawn only the first time."""
        agent, own, indent = self._team[name], next(self._ids), "  " * depth
        if self._drawn.setdefault(name, own) != own or agent.type not in WORKFLOWS:
            self.lines.append(f"{indent}{own}[{_quoted(label)}]")
            return own
        self.lines.append(f"{indent}subgraph {own}[{_quoted(f'{label} ({agent.type})')}]")
        if agent.type == "graph":
            nodes = {node: self.draw(agent.agent_of(node), node, depth + 1) for node in agent.nodes}
            arrows = list(self._edges(agent, nodes))
        else:
            steps = [self.draw(child, child, depth + 1) for child in agent.sub_agents]
            arrows = [] if agent.type == "parallel" else [_arrow(*pair) for pair in pairwise(steps)]
            if agent.type == "loop":
                until = agent.loop_condition and f"until {agent.loop_condition}"
                arrows.append(
                    _arrow(steps[-1], steps[0], until or f"{agent.max_iterations} rounds")
                )
        self.lines += [*(f"{indent}  {arrow}" for arrow in arrows), f"{indent}end"]
        return own

    def delegations(self) -> list[str]:
        arrows = []
        for name, agent in self._team.items():
            for target in agent.delegates if agent.type == "llm" else ():
                drawn = self._drawn.get(target) or self.draw(target, target, 1)
                arrows.append(f"  {self._drawn[name]} -.-> {drawn}")
        return arrows

    def _edges(self, graph: Definition, nodes: dict[str, str]) -> Iterator[str]:
        yield _arrow(f'{next(self._ids)}(["start"])', nodes[graph.entry_node or ""])
        nodes[END] = f'{next(self._ids)}(["{END}"])'
        for edge in graph.edges:
            yield _arrow(nodes[edge.source], nodes[edge.to], edge.condition)


def _arrow(source: str, target: str, label: str | None = None) -> str:
    return f"{source} -->{f'|{_quoted(label)}|' if label else ''} {target}"


def _quoted(text: str) -> str:
    """Quote a label, and escape whatever Mermaid, Markdown or HTML could read as markup."""
    return '"' + re.sub(r"[^\w .,()/='!+-]", lambda found: f"#{ord(found[0])};", text) + '"'
