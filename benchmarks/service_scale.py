"""The same requests to the servers of a small store and a large one."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import quote

import httpx
from service_server import CLIENT, Server
from service_store import RARE, fill, session_id

from legate import Legate

TARGET = 2
_WORST = "two common filters that share no session"

Action = Callable[[], object]


def measure(folder: Path, sizes: Sequence[int], repeats: int) -> list[str]:
    """Print each request's median times and their ratio, and give those over the target."""
    faults = []
    with ExitStack() as stack:
        small, large = (_actions(stack, folder / str(size), size) for size in sizes)
        print(f"| Request | Rows | {sizes[0]:,} sessions, ms | {sizes[1]:,}, ms | Ratio |")
        print("|---|--:|--:|--:|--:|")
        for name in small:
            rows = [actions[name]() for actions in (small, large)]
            pairs = [(_ms(small[name]), _ms(large[name])) for _ in range(repeats)]
            few, many = map(median, zip(*pairs, strict=True))
            shown = " and ".join(dict.fromkeys(map(str, rows)))
            print(f"| {name} | {shown} | {few:.1f} | {many:.1f} | {many / few:.2f} |", flush=True)
            if many / few > TARGET and name != _WORST:
                faults.append(f"{name} takes {many / few:.1f} times as long")
    return faults


def _actions(stack: ExitStack, home: Path, size: int) -> dict[str, Action]:
    """Each gives how many rows it got."""
    if not home.exists():
        fill(unfinished := home.with_suffix(".part"), size)
        unfinished.rename(home)
    app = stack.enter_context(Legate(f"sqlite:///{home / 'legate.db'}", home=home, autoload=False))
    queries = app._ctx.queries
    paths = _paths(app, size)
    server = Server(home, app_name="shop", rate_limit="1000000")
    stack.callback(server.kill)
    client = stack.enter_context(httpx.Client(**CLIENT, base_url=server.url, timeout=None))

    def get(path: str) -> int:
        response = client.get(path).raise_for_status()
        return len(response.json().get("items", [1])) if path.startswith("/api") else 1

    return {name: partial(get, path) for name, path in paths.items()} | {
        "the server's sweep for queues": lambda: len(queries.to_drain("shop", recovering=False)),
        "its first, after a crash": lambda: len(queries.to_drain("shop", recovering=True)),
    }


def _paths(app: Legate, size: int) -> dict[str, str]:
    oldest_first = app.sessions.list()[::-1]
    starts = sorted(row.created_at for row in oldest_first)
    ends = sorted(row.updated_at for row in oldest_first)

    def at(times: Sequence[object], index: int) -> str:
        return quote(str(times[index]))

    middle = size // 2
    filters = {
        "the first page": "",
        "a page in the middle": f"cursor={app.sessions.list(limit=middle).next_cursor}",
        "`agent`, common": "agent=clerk",
        "`agent`, rare": "agent=manager",
        "`app_name`, common": "app_name=shop",
        "`app_name`, rare": "app_name=desk",
        "`user_id`, common": "user_id=ann",
        "`user_id`, rare": "user_id=zoe",
        "`status`, common": "status=success",
        "`status`, rare": "status=error",
        "`status=interrupted`": "status=interrupted",
        "`tool`, common": "tool=look_up",
        "`tool`, rare": "tool=refund",
        "`since`, common": f"since={at(ends, middle)}",
        "`since`, rare": f"since={at(ends, -RARE)}",
        "`until`, common": f"until={at(starts, middle)}",
        "`until`, rare": f"until={at(starts, RARE)}",
        "`since` and `until`, a moment": f"since={at(ends, middle)}&until={at(ends, middle)}",
        "`q`, common": "q=order",
        "`q`, common long ago": "q=preview",
        "`q`, rare": "q=quince",
        "`q`, a common and a rare word": "q=order+quince",
        "common `agent`, `status` and `tool`": "agent=clerk&status=success&tool=look_up",
        "common `user_id` and `q`": "user_id=ann&q=order",
        "rare `user_id`, common `q`": "user_id=zoe&q=order",
        "rare `tool`, common `since`": f"tool=refund&since={at(ends, 0)}",
        _WORST: "user_id=ann&tool=look_up",
    }
    one = f"/api/v1/sessions/{session_id(middle + 1)}"
    parts = ("events", "messages", "runs", "tool-calls", "usage", "state")
    return {
        **{name: f"/api/v1/sessions?{query}" for name, query in filters.items()},
        "one session": one,
        "the session `last`": "/api/v1/sessions/last",
        **{f"its `/{part}`": f"{one}/{part}" for part in parts},
        "`/metrics`": "/metrics",
    }


def _ms(action: Action) -> float:
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)
