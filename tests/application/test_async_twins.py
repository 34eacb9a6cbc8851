"""The async forms of the parts of `Legate` that hold definitions and administer the store."""

import asyncio
from pathlib import Path

import pytest

from legate import ConfigurationError, ConflictError, Legate

TOOLS = '''
import asyncio
from legate import tool

@tool(effect="read")
async def loop_id() -> int:
    """The loop that this runs on."""
    return id(asyncio.get_running_loop())
'''


def test_commands_and_queries_can_be_awaited(app):
    async def work():
        await app.agents.save_async("clerk", description="Files things.")
        await app.auth.create_credential_async("key", "api_key", api_key="an old secret")
        await app.auth.rotate_credential_async("key", api_key="a new secret")
        await app.subscriptions.add_async("ends", "https://hooks.example", ["run.finished"], "key")
        issued = await app.tokens.create_async("ann", "auditor")
        assert (await app.tokens.holder_async(issued.token)).role == "auditor"
        assert (await app.agents.status_async("clerk")).description == "Files things."
        assert (await app.auth.status_async()).credentials == 1
        assert [row.name for row in await app.subscriptions.list_async()] == ["ends"]
        assert (await app.audit.verify_async()).ok
        with pytest.raises(ConfigurationError, match="version must be int"):
            await app.agents.rollback_async("clerk", "1")

    asyncio.run(work())


def test_of_many_who_create_one_token_at_once_one_gets_it(app):
    async def race():
        attempts = (app.tokens.create_async("ann", "admin") for _ in range(5))
        return await asyncio.gather(*attempts, return_exceptions=True)

    (issued,) = [each for each in asyncio.run(race()) if not isinstance(each, ConflictError)]
    assert app.tokens.holder(issued.token).name == "ann"


def test_an_async_tool_is_tried_on_the_callers_loop():
    Path("legate.toml").touch()
    Path("tools").mkdir()
    Path("tools/loops.py").write_text(TOOLS)

    async def work():
        trial = await app.tools.execute_async("loop_id", {})
        assert trial.result == id(asyncio.get_running_loop())

    with Legate() as app:
        asyncio.run(work())
