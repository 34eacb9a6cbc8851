"""Figures as a Markdown table, and against the targets."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

Results = dict[str, dict[str, float]]
"""Each system's figures, by its name."""


class Row(NamedTuple):
    label: str
    key: str
    better: Literal["less", "more"] | None = "less"


ROWS = (
    Row("fresh: CPU a turn, ms", "fresh.cpu_ms"),
    Row("fresh: wall a turn, ms", "fresh.wall_ms"),
    Row("long: turns done", "long.turns", None),
    Row("long: turn 10, CPU ms", "long.turn_10.cpu_ms"),
    Row("long: turn 10, wall ms", "long.turn_10.wall_ms"),
    Row("long: turn 100, wall ms", "long.turn_100.wall_ms"),
    Row("long: last 10, CPU ms", "long.last_10.cpu_ms"),
    Row("long: last 10, wall ms", "long.last_10.wall_ms"),
    Row("long: bytes a turn", "long.bytes_per_turn"),
    Row("long: with read models", "long.bytes_per_turn_caught_up", None),
    Row("concurrent: turns a second", "concurrent.turns_per_s", "more"),
    Row("concurrent: CPU a turn, ms", "concurrent.cpu_ms"),
    Row("concurrent: failed sessions", "concurrent.errors", None),
    Row("parallel: 1 child, wall ms", "parallel.one.wall_ms", None),
    Row("parallel: 8 children, wall ms", "parallel.eight.wall_ms", None),
    Row("cold: wall, ms", "cold.wall_ms"),
    Row("cold: CPU, ms", "cold.cpu_ms"),
    Row("cold: peak memory, MB", "cold.rss_mb"),
    Row("cold: packages", "cold.packages"),
    Row("cold: installed, MB", "cold.installed_mb"),
    Row("reopen: wall, ms", "reopen.wall_ms"),
    *(
        Row(f"fsync after {measure}, ms", f"{measure}.fsync_ms", None)
        for measure in ("fresh", "long", "concurrent", "parallel", "cold", "reopen")
    ),
)


class Target(NamedTuple):
    label: str
    value: float
    most: float

    @property
    def met(self) -> bool:
        return self.value <= self.most

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        return f"{verdict}: {self.label} is {_spell(self.value)}; at most {self.most:,} is wanted"


def ratio(results: Results, row: Row) -> float | None:
    """Legate's figure over the best peer's. A floor is no framework, and so no peer."""
    theirs = [
        figures[row.key]
        for name, figures in results.items()
        if name != "legate" and not name.startswith("floor") and figures.get(row.key)
    ]
    if not (row.better and theirs and row.key in results["legate"]):
        return None
    return results["legate"][row.key] / (min(theirs) if row.better == "less" else max(theirs))


def table(results: Results) -> str:
    lines = [["", *results, "legate / best peer"]]
    for row in ROWS:
        figures = [each.get(row.key) for each in results.values()]
        if any(figure is not None for figure in figures):
            lines.append([row.label, *map(_spell, [*figures, ratio(results, row)])])
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    cells = [
        [cell.rjust(width) if index else cell.ljust(width) for cell in column]
        for index, (column, width) in enumerate(zip(columns, widths, strict=True))
    ]
    head, *body = (f"| {' | '.join(line)} |" for line in zip(*cells, strict=True))
    rule = f"|{'-' * (widths[0] + 2)}|" + "".join(f"{'-' * (w + 1)}:|" for w in widths[1:])
    return "\n".join([head, rule, *body])


def targets(results: Results) -> Iterator[Target]:
    """Those that these results can speak to."""
    ours = results["legate"]
    if cpu := ratio(results, ROWS[0]):
        yield Target("CPU a fresh turn, over the best peer's,", cpu, 0.5)
    for kind, word in (("wall_ms", "wall time"), ("cpu_ms", "CPU")):
        if early := ours.get(f"long.turn_10.{kind}"):
            label = f"{word} at turn {ours['long.turns']:.0f}, over that at turn 10,"
            yield Target(label, ours[f"long.last_10.{kind}"] / early, 2)
    if one := ours.get("parallel.one.wall_ms"):
        label = "wall time with 8 parallel children, over that with 1,"
        yield Target(label, ours["parallel.eight.wall_ms"] / one, 1.25)
    yield Target("the log's size a turn, in bytes,", ours["long.bytes_per_turn"], 8000)


def _spell(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
