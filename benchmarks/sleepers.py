"""Measure an idle server's CPU beside many sleeping runs. docs/performance.md has the method."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from legate import Agent, Legate
from legate.testing import FunctionModel, call

LIMIT = 0.02
_AT_ONCE = 50
_SETTLE_S = 5


async def fill(app: Legate, runs: int) -> None:
    model = FunctionModel(lambda request: call("sleep", seconds=30 * 86400))
    agent = Agent("sleeper", model=model, tools=["sleep"], app=app)
    asleep = {row.id for row in await app.sessions.list_async() if row.wakes_at}
    missing = (id for number in range(runs) if (id := f"s{number}") not in asleep)

    async def ask() -> None:
        for session_id in missing:
            result = await agent.ask_async("Wait a month.", session_id=session_id)
            assert result.wakes_at

    await asyncio.gather(*(ask() for _ in range(_AT_ONCE)))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idle_share(home: Path, seconds: float) -> float:
    """The share of a core that a server uses, once it has started."""
    command = [sys.executable, "-m", "legate", "web", "start", "--port", "0", "--json"]
    env = os.environ | {"LEGATE_HOME": str(home), "LEGATE_API_TOKEN": os.urandom(16).hex()}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env, cwd=home) as server:
        try:
            assert server.stdout
            assert server.stdout.readline()
            time.sleep(_SETTLE_S)
            before, began = cpu_seconds(server.pid), time.monotonic()
            time.sleep(seconds)
            return (cpu_seconds(server.pid) - before) / (time.monotonic() - began)
        finally:
            server.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=60, help="how long to watch the server")
    parser.add_argument("--store", type=Path, metavar="FOLDER", help="keep it, or use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        home = (options.store or Path(temporary)).resolve()
        with Legate(home=home, autoload=False) as app:
            asyncio.run(fill(app, options.runs))
            sleeping = sum(bool(row.wakes_at) for row in app.sessions.list())
        share = idle_share(home, options.seconds)
    print(f"{sleeping:,} sleeping runs: the idle server uses {share:.2%} of a core")
    return int(share >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
