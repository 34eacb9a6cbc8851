"""Lay out a team of agents as boxes and arrows, from top to bottom."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from legate.domain.agent.definition import WORKFLOWS, Definition
from legate.domain.agent.graphs import END

_CHAR, _SMALL, _MAX_CHARS = 7.6, 6.2, 30
_ACROSS, _DOWN, _PAD, _HEAD, _LANE = 24, 46, 16, 40, 18


class Arrow(NamedTuple):
    """An SVG path, with a label at `x` and `y`."""

    path: str
    label: str
    x: float
    y: float
    dashed: bool


@dataclass(eq=False)
class Box:
    """A box at `x` and `y` within its parent. `agent` is the saved agent that it links to."""

    shape: str
    label: str
    note: str = ""
    agent: str | None = None
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    boxes: list["Box"] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)


Link = tuple[Box, Box, str]


def diagram_of(team: Mapping[str, Definition]) -> Box | None:
    """Lay out the team's first agent with its members. An agent alone has no diagram."""
    root = next(iter(team))
    return _Builder(team).draw(root, root, root) if len(team) > 1 else None


class _Builder:
    def __init__(self, team: Mapping[str, Definition]) -> None:
        self._team = team
        self._drawn: set[str] = set()

    def draw(self, name: str, label: str, saved: str | None) -> Box:
        """Make an agent's box. Its members are drawn only the first time that it appears."""
        agent, is_first = self._team[name], name not in self._drawn
        self._drawn.add(name)
        if is_first and agent.type in WORKFLOWS:
            return _arranged(Box("group", _clip(label), agent.type, saved), *self._workflow(agent))
        note = ", ".join(agent.tools) if agent.type == "tool" else agent.model or agent.type
        own = _leaf("agent", label, note, saved)
        if not (is_first and agent.delegates and agent.type == "llm"):
            return own
        others = [self.draw(each, each, each) for each in agent.delegates]
        return _arranged(Box("team", ""), [own, *others], [(own, each, "") for each in others])

    def _workflow(self, agent: Definition) -> tuple[list[Box], list[Link]]:
        if agent.type == "graph":
            nodes = {
                node: self.draw(agent.agent_of(node), node, used if isinstance(used, str) else None)
                for node, used in agent.nodes.items()
            }
            if any(edge.to == END for edge in agent.edges):
                nodes[END] = _leaf("mark", END)
            start = _leaf("mark", "start")
            edges = [(nodes[e.source], nodes[e.to], e.condition or "") for e in agent.edges]
            return [start, *nodes.values()], [(start, nodes[agent.entry_node or ""], ""), *edges]
        steps = [self.draw(child, child, child) for child in agent.sub_agents]
        links = [] if agent.type == "parallel" else [(a, b, "") for a, b in pairwise(steps)]
        if agent.type == "loop":
            until = agent.loop_condition and f"until {agent.loop_condition}"
            links.append((steps[-1], steps[0], until or f"{agent.max_iterations} rounds"))
        return steps, links


def _leaf(shape: str, label: str, note: str = "", agent: str | None = None) -> Box:
    label, note = _clip(label), _clip(note)
    if shape == "mark":
        return Box(shape, label, width=60, height=26)
    return Box(shape, label, note, agent, max(_width(label), _width(note), 72) + 28, 48)


def _arranged(outer: Box, boxes: list[Box], links: list[Link]) -> Box:
    """Place boxes in rows. An arrow that skips a row or goes back takes a lane on the right."""
    rank = _ranks(boxes, links)
    rows = [[box for box in boxes if rank[box] == n] for n in range(max(rank.values()) + 1)]
    pad, y = (_PAD, _HEAD) if outer.shape == "group" else (0.0, 0.0)
    widths = [sum(box.width + _ACROSS for box in row) - _ACROSS for row in rows]
    direct = [link for link in links if rank[link[1]] == rank[link[0]] + 1]
    labels = (_width(_clip(label)) for _, _, label in direct)
    inner = max(*widths, *labels, _width(f"{outer.label} {outer.note}"))
    bottoms = {}
    for row, width in zip(rows, widths, strict=True):
        x, height = pad + (inner - width) / 2, max(box.height for box in row)
        for box in row:
            box.x, box.y, x, bottoms[box] = x, y, x + box.width + _ACROSS, y + height
        y += height + _DOWN
    right = lane = pad + inner
    for link in links:
        if link in direct:
            outer.arrows.append(_straight(*link, dashed=outer.shape == "team"))
        else:
            outer.arrows.append(_round(*link, lane := right + _LANE, bottoms[link[0]]))
            right = lane + (_width(_clip(link[2]), _SMALL) + 8 if link[2] else 0)
    outer.boxes, outer.width = boxes, right + pad
    outer.height = y - _DOWN + pad + (_LANE if len(direct) < len(links) else 0)
    return outer


def _ranks(boxes: list[Box], links: list[Link]) -> dict[Box, int]:
    """Give each box a row below all that lead to it, ignoring arrows that close a cycle."""
    order: list[Box] = []
    seen, stack = {boxes[0]}, [boxes[0]]
    while stack:
        if after := next((b for a, b, _ in links if a is stack[-1] and b not in seen), None):
            seen.add(after)
            stack.append(after)
        else:
            order.insert(0, stack.pop())
    rank = dict.fromkeys(boxes, 0)
    for place, box in enumerate(order):
        rank[box] = max(
            (rank[a] + 1 for a, b, _ in links if b is box and a in order[:place]), default=0
        )
    return rank


def _straight(source: Box, target: Box, label: str, dashed: bool) -> Arrow:
    x1, y1 = source.x + source.width / 2, source.y + source.height
    x2, y2 = target.x + target.width / 2, target.y - 2
    bend = y2 - _DOWN / 2
    path = f"M{x1},{y1} C{x1},{bend} {x2},{bend} {x2},{y2}"
    return Arrow(path, _clip(label), (x1 + 3 * x2) / 4, bend + 2, dashed)


def _round(source: Box, target: Box, label: str, lane: float, bottom: float) -> Arrow:
    """Route an arrow through the gaps between rows, so that it crosses no box."""
    x1, x2 = (box.x + box.width - 14 for box in (source, target))
    below, above = bottom + 12, target.y - 16
    path = f"M{x1},{source.y + source.height} V{below} H{lane} V{above} H{x2} V{target.y - 2}"
    label = _clip(label)
    return Arrow(path, label, lane + 6 + _width(label, _SMALL) / 2, (below + above) / 2 + 4, False)


def _clip(text: str) -> str:
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS - 1]}…"


def _width(text: str, char: float = _CHAR) -> float:
    return char * len(text)
