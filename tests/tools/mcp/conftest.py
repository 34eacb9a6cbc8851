import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.tools.mcp.kit import RAW, stdio


@pytest.fixture
def entry(home):
    """An entry for the raw server over any transport. One at a URL is started first."""
    with ExitStack() as processes:

        def entry(transport, *words, script=RAW, **keys):
            if transport == "stdio":
                return stdio(*words, **keys)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [sys.executable, *["-S"] * (script == RAW), script, "http", *words]
            process = subprocess.Popen(command, **pipes, stderr=subprocess.DEVNULL)
            processes.enter_context(process)
            processes.callback(process.kill)
            port, path = int(process.stdout.readline()), "sse" if transport == "sse" else "mcp"
            return {"name": "raw", "url": f"http://127.0.0.1:{port}/{path}", **keys}

        yield entry
