"""Many clients hold conversations with a server that is killed and restarted."""

import asyncio
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from service_server import CLIENT, Server

from legate import Legate

TURNS_A_CLIENT = 10
_PATIENCE_S = 900
_RUNS = "/agents/clerk/runs"


def measure(folder: Path, clients: int, kills: int) -> list[str]:
    """Print what happened, and give what should not have."""
    (folder / "agents").mkdir(parents=True)
    (folder / "legate.toml").touch()
    shutil.copy(Path(__file__).with_name("service_agent.py"), folder / "agents")
    trial = Trial(folder)
    began = time.perf_counter()
    asyncio.run(trial.run(clients, kills))
    seconds = time.perf_counter() - began
    writes = Counter((folder / "writes.txt").read_text().split())
    figures = {
        "Clients": clients,
        "Kills": trial.kills,
        "Requests acknowledged": len(trial.acknowledged),
        "Unfinished at a kill": len(trial.cut),
        "Waited on an unknown outcome": len(trial.unknown),
        "Finished with the right answer": len(trial.finished),
        "Writes that ran twice": sum(count > 1 for count in writes.values()),
        "Seconds, with the restarts": round(seconds),
    }
    print("| Through kills | |\n|---|--:|")
    print(*(f"| {name} | {value:,} |" for name, value in figures.items()), "", sep="\n")
    for label in trial.acknowledged:
        if writes[label] > 1 or (writes[label] == 0 and label not in trial.unknown):
            trial.faults.append(f"the write of {label} ran {writes[label]} times")
    return trial.faults + _faults_in_log(folder, trial.acknowledged)


class Trial:
    """A request's label is its input, its idempotency key and what its tool writes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._up = asyncio.Event()
        self.kills = 0
        self.acknowledged: dict[str, dict[str, str]] = {}
        self.cut: set[str] = set()
        self.unknown: set[str] = set()
        self.finished: set[str] = set()
        self.faults: list[str] = []

    async def run(self, clients: int, kills: int) -> None:
        await self._start()
        try:
            async with asyncio.timeout(_PATIENCE_S), asyncio.TaskGroup() as group:
                group.create_task(self._kill_evenly(clients * TURNS_A_CLIENT, kills))
                for number in range(clients):
                    group.create_task(self._converse(f"client{number}"))
        except TimeoutError:
            self.faults.append(f"{len(self.acknowledged.keys() - self.finished)} never finished")
        finally:
            self._server.kill()

    async def _start(self) -> None:
        self._server = await asyncio.to_thread(Server, self._folder)
        self._up.set()

    async def _kill_evenly(self, turns: int, kills: int) -> None:
        while self.kills < kills and not self.faults:
            await asyncio.sleep(0.01)
            if len(self.finished) >= turns * (self.kills + 1) // (kills + 1):
                self._up.clear()
                self._server.kill()
                self.kills += 1
                self.cut |= self.acknowledged.keys() - self.finished
                await self._start()

    async def _converse(self, session_id: str) -> None:
        """Two messages at a time, so that a kill finds queues as well as runs."""
        async with httpx.AsyncClient(**CLIENT, timeout=None) as client:
            for turn in range(0, TURNS_A_CLIENT, 2):
                labels = [f"{session_id}/{turn + each}" for each in (0, 1)]
                for label in labels:
                    body = {"input": label, "session_id": session_id}
                    self.acknowledged[label] = await self._post(client, _RUNS, body, label)
                for label in labels:
                    await self._see_through(client, session_id, label)

    async def _see_through(self, client: httpx.AsyncClient, session_id: str, label: str) -> None:
        body = {"input": label, "session_id": session_id, "wait": True}
        while True:
            result = await self._post(client, _RUNS, body, label)
            if result["run_id"] != self.acknowledged[label]["run_id"]:
                return self.faults.append(f"{label} was acknowledged, and then lost")
            match result:
                case {"status": "success", "answer": answer} if answer == f"posted {label}":
                    return self.finished.add(label)
                case {"status": "suspended", "pending": [{"kind": "unknown_outcome", "id": id}]}:
                    self.unknown.add(label)
                    await self._post(
                        client, f"/pending/{id}/resolve", {"result": f"posted {label}"}
                    )
                case {"status": "error" | "cancelled" | "success"}:
                    return self.faults.append(f"{label} ended so: {result}")
                case _:
                    await asyncio.sleep(0.25)

    async def _post(
        self, client: httpx.AsyncClient, path: str, body: dict[str, Any], key: str | None = None
    ) -> Any:
        """Until a server answers. A decision that a killed one took is a conflict to the next."""
        headers = {"Idempotency-Key": key} if key else {}
        while True:
            await self._up.wait()
            with suppress(httpx.TransportError):
                url = f"{self._server.url}/api/v1{path}"
                response = await client.post(url, json=body, headers=headers)
                if response.status_code == 409 and not key:
                    return None
                if response.status_code != 429:
                    return response.raise_for_status().json()
            await asyncio.sleep(0.25)


def _faults_in_log(folder: Path, acknowledged: dict[str, dict[str, str]]) -> list[str]:
    expected: dict[str, list[tuple[str, str | None]]] = {}
    for ticket in acknowledged.values():
        ends = [(kind, ticket["run_id"]) for kind in ("run.started", "run.finished")]
        expected.setdefault(ticket["session_id"], []).extend(ends)
    with Legate(f"sqlite:///{folder / 'legate.db'}", home=folder, autoload=False) as app:
        faults = [f"the log is damaged: {each}" for each in app.audit.verify().problems]
        faults += [f"no replay: {each}" for each in app.sessions.replay().divergences]
        for session_id, ends in expected.items():
            kinds, events = {kind for kind, _ in ends}, app.sessions.events(session_id)
            if [(each.type, each.run_id) for each in events if each.type in kinds] != ends:
                faults.append(f"{session_id} did not run each of its requests once, in order")
    return faults
