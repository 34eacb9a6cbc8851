"""`legate web start`, in a process of its own and on a free port."""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

TOKEN = secrets.token_hex(32)
# Plain HTTP needs no certificates, and loading them is the dearest part of a client.
CLIENT = {"headers": {"Authorization": f"Bearer {TOKEN}"}, "trust_env": False, "verify": False}


class Server:
    """Its store is in `folder`, which is also where it looks for a project."""

    def __init__(self, folder: Path, **settings: str) -> None:
        settings |= {"home": str(folder.resolve()), "api_token": TOKEN}
        ours = {f"LEGATE_{name.upper()}": value for name, value in settings.items()}
        rest = {k: v for k, v in os.environ.items() if not k.startswith(("LEGATE_", "OTEL_"))}
        command = [sys.executable, "-m", "legate", "web", "start", "--port", "0", "--json"]
        self._process = subprocess.Popen(
            command, cwd=folder, env=rest | ours, stdout=subprocess.PIPE
        )
        assert self._process.stdout
        self.url: str = json.loads(self._process.stdout.readline())["url"]

    def kill(self) -> None:
        self._process.kill()
        self._process.communicate()
