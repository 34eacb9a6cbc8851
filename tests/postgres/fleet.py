"""Servers and workers as real processes, in a project whose agent makes one write a turn."""

import json
import subprocess
import sys
import time
from pathlib import Path

import httpx

from tests.api.serving import TOKEN, client_of

AGENT = '''
import os
import time
from pathlib import Path

from legate import Agent, tool
from legate.testing import FunctionModel, call


@tool
def send(to: str) -> int:
    """Write a line. A file of that name holds it up, once it has written."""
    with Path("sent.txt").open("a") as file:
        file.write(f"{to} {os.getpid()}" + os.linesep)
    time.sleep(float(os.environ.get("SEND_SECONDS", 0)))
    while Path(to).exists():
        time.sleep(0.02)
    return os.getpid()


@tool(background=True)
def later(to: str) -> int:
    """The same, as a job."""
    return send(to)


def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    return call("later" if last.text.startswith("job") else "send", to=last.text)


clerk = Agent("clerk", model=FunctionModel(reply), tools=[send, later], planning_strategy="react")
'''


class Fleet:
    def __init__(self, folder, environment, lease_s):
        self.folder, self.processes, self._clients = Path(folder), [], []
        own = {"LEGATE_API_TOKEN": TOKEN, "LEGATE_LEASE_SECONDS": str(lease_s)}
        self.environment = {**environment, **own, "LEGATE_RATE_LIMIT": "100000"}
        (self.folder / "agents").mkdir()
        (self.folder / "agents/clerk.py").write_text(AGENT)
        (self.folder / "legate.toml").touch()
        (self.folder / "sent.txt").touch()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for client in self._clients:
            client.close()
        for process in self.processes:
            process.kill()
            process.communicate()

    def server(self, **settings):
        """A client of a new one, which runs nothing itself."""
        process = self._start("web", "start", "--port", "0", **{"LEGATE_WORKER": "no"} | settings)
        self._clients.append(client_of(f"{self._announced(process)['url']}/api/v1"))
        return self._clients[-1]

    def workers(self, count, **settings):
        started = [self._start("worker", **settings) for _ in range(count)]
        assert all(self._announced(process)["agents"] for process in started)
        return started

    def sent(self):
        """For each write, to whom it went and which process made it."""
        lines = (self.folder / "sent.txt").read_text().splitlines()
        return [(to, int(pid)) for to, pid in map(str.split, lines)]

    def log(self):
        return (self.folder / "fleet.log").read_text()

    def _start(self, *arguments, **settings):
        command = [sys.executable, "-m", "legate", *arguments, "--json"]
        with (self.folder / "fleet.log").open("a") as log:
            place = {"cwd": self.folder, "env": self.environment | settings}
            self.processes.append(
                subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **place)
            )
        return self.processes[-1]

    def _announced(self, process):
        line = process.stdout.readline()
        assert line, self.log()
        return json.loads(line)


def submit(api, text, session_id=None, **more):
    """As a careful client does: again, with the same key, until it is accepted."""
    body = {"input": text, "session_id": session_id or text} | more
    for _ in range(300):
        try:
            response = api.post("/agents/clerk/runs", json=body, headers={"Idempotency-Key": text})
            if response.status_code not in (429, 503):
                return response.raise_for_status().json()
        except httpx.TransportError:
            pass
        time.sleep(0.2)
    raise TimeoutError(text)
