"""Dependencies of a project's YAML agents, on workers."""

import pytest

from legate import Legate
from tests.api.serving import eventually

pytestmark = pytest.mark.postgres

TOOLS = '''
import os

from legate import ToolContext, tool


async def open_shop(context):
    yield f"{context.user_id} {os.getpid()}"


@tool(background=True)
def whoami(context: ToolContext) -> str:
    """Say whose shop it is."""
    return context.deps
'''


def test_a_worker_opens_a_workflows_deps_for_its_steps_job(fleet):
    (fleet.folder / "tools").mkdir()
    (fleet.folder / "tools/shop.py").write_text(TOOLS)
    (fleet.folder / "agents/step.yaml").write_text("name: step\ntype: tool\ntools: [whoami]\n")
    flow = "name: flow\ntype: sequential\nsub_agents: [step]\ndeps: tools.shop:open_shop\n"
    (fleet.folder / "agents/flow.yaml").write_text(flow)
    api, (worker,) = fleet.server(), fleet.workers(1)
    body = {"input": "Who?", "user_id": "ann", "wait": True}
    job = api.post("/agents/flow/runs", json=body).json()["answer"]["job_id"]
    with Legate(autoload=False) as app:
        assert eventually(lambda: app.sessions.get(job).status == "success"), fleet.log()
        assert app.sessions.resume(job).answer == f"ann {worker.pid}"
        assert app.sessions.replay(job).ok
