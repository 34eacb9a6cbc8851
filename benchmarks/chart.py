"""The main rows as bars, in SVG. Each system has the best figure of its variants."""

from collections.abc import Iterator
from html import escape

from report import ROWS, Results, Row, spell

_KEYS = ("fresh.cpu_ms", "long.last_10.wall_ms", "concurrent.turns_per_s", "cold.wall_ms")
_WIDTH, _NAMES, _BAR, _LINE = 420, 110, 240, 22


def draw(results: Results) -> str:
    rows = [row for row in ROWS if row.key in _KEYS]
    height = _LINE * (len(_best(results, rows[0])) + 2)
    panels = [
        f'<g transform="translate({_WIDTH * (n % 2) + 16} {height * (n // 2) + 28})">\n'
        + "\n".join(_panel(row, _best(results, row)))
        + "\n</g>"
        for n, row in enumerate(rows)
    ]
    size = f'width="{2 * _WIDTH}" height="{2 * height}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, f'<rect {size} fill="#fff"/>', *panels, "</svg>\n"])


def _best(results: Results, row: Row) -> dict[str, float]:
    figures: dict[str, list[float]] = {}
    for name, found in results.items():
        if not name.startswith("floor") and found.get(row.key):
            figures.setdefault(name.partition(":")[0], []).append(found[row.key])
    return {name: (min if row.better == "less" else max)(each) for name, each in figures.items()}


def _panel(row: Row, figures: dict[str, float]) -> Iterator[str]:
    yield f'<text font-weight="bold">{row.label} ({row.better} is better)</text>'
    for number, (name, figure) in enumerate(figures.items(), 1):
        y, length = _LINE * number, round(_BAR * figure / max(figures.values()), 1)
        colour = "#3b5bdb" if name == "legate" else "#adb5bd"
        yield f'<text y="{y}">{escape(name)}</text>'
        yield f'<rect x="{_NAMES}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>'
        yield f'<text x="{_NAMES + length + 6:.1f}" y="{y}">{spell(figure)}</text>'
