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
    Row("fresh: syncs a turn", "fresh.syncs", None),
    Row("fresh, followed: CPU a turn, ms", "fresh_followed.cpu_ms", None),
    Row("fresh, followed: wall a turn, ms", "fresh_followed.wall_ms", None),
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
    Row("concurrent, followed: turns a second", "concurrent_followed.turns_per_s", None),
    Row("concurrent, followed: CPU a turn, ms", "concurrent_followed.cpu_ms", None),
    *(
        Row(f"audit: {way}, ms", f"audit.{way}_ms", None)
        for way in ("record", "replay", "verify", "rebuild")
    ),
    Row("import typer, ms", "command.typer_ms", None),
    Row("legate --help, ms", "command.help_ms", None),
    Row("legate session list, ms", "command.list_ms", None),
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


_OVER_THE_BEST = {
    "fresh.cpu_ms": 1 / 3,
    "fresh.wall_ms": 1 / 2,
    "long.last_10.wall_ms": 1 / 15,
    "concurrent.turns_per_s": 5,
    "cold.wall_ms": 0.6,
    "cold.rss_mb": 1,
}
_OVER_OUR_OWN = (
    ("long.last_10.wall_ms", "long.turn_10.wall_ms", 1.5),
    *((f"audit.{way}_ms", "audit.record_ms", 1 / 3) for way in ("replay", "verify", "rebuild")),
    ("parallel.eight.wall_ms", "parallel.one.wall_ms", 1.25),
    ("command.help_ms", "command.typer_ms", 3),
    ("command.list_ms", "command.typer_ms", 12),
)
_AT_MOST = {"long.bytes_per_turn": 8000, "long.bytes_per_turn_caught_up": 18_000}


class Target(NamedTuple):
    label: str
    value: float
    bound: float
    is_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.bound if self.is_least else self.value <= self.bound

    def __str__(self) -> str:
        verdict = "met" if self.met else "MISSED"
        wanted = f"at {'least' if self.is_least else 'most'} {spell(self.bound)}"
        return f"{verdict}: {self.label} is {spell(self.value)}; {wanted} is wanted"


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
            lines.append([row.label, *map(spell, [*figures, ratio(results, row)])])
    return markdown(lines)


def markdown(lines: list[list[str]]) -> str:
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
    ours, rows = results["legate"], {row.key: row for row in ROWS}
    for key, bound in _OVER_THE_BEST.items():
        if found := ratio(results, row := rows[key]):
            yield Target(f"{row.label}, over the best peer's,", found, bound, row.better == "more")
    for key, base, bound in _OVER_OUR_OWN:
        if key in ours and base in ours:
            label = f"{rows[key].label}, over {rows[base].label},"
            yield Target(label, ours[key] / ours[base], bound)
    for key, bound in _AT_MOST.items():
        if key in ours:
            yield Target(rows[key].label, ours[key], bound)


def spell(figure: float | None) -> str:
    if figure is None:
        return ""
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
