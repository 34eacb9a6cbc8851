"""A server or a worker completes interrupted plans when it starts."""

import itertools
import subprocess
import sys

import pytest
from starlette.testclient import TestClient

from legate.api import create_webhook_app
from tests.api.serving import eventually
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.dying import dies
from tests.plans.kit import executed

START = """
import asyncio, sys
from legate import Legate

async def serve(app):
    service = app.make_service("server")
    service.start(loop_lasts=True)
    await service.close()

with Legate() as app:
    asyncio.run(serve(app))
print("legate.application.plans.service" in sys.modules)
"""


@on(worlds.Git)
@pytest.mark.slow
def test_a_server_completes_an_interrupted_apply(app, world):
    for instant in itertools.count():
        plan = executed(app, world.script)
        assert dies(instant, {}, "apply", plan.id)
        if app.plans.get(plan.id).status == "applying":
            break
        app.plans.reject(plan.id)

    with TestClient(create_webhook_app(app)):
        assert eventually(lambda: app.plans.get(plan.id).status == "applied")
    assert world.is_mended()
    assert [row.actor for row in app.audit.log(action="plan.applied")] == ["recovery"]


@pytest.mark.slow
def test_with_nothing_to_recover_a_server_does_not_import_plans():
    ended = subprocess.run(
        [sys.executable, "-c", START], capture_output=True, text=True, check=True
    )
    assert ended.stdout == "False\n"
