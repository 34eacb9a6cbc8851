"""Under pytest, Legate's store is a temporary one. The shop's own database is made so here."""

import asyncio
import os
import tempfile
import uuid

os.environ["SHOP_DATABASE_URL"] = f"sqlite+aiosqlite:///{tempfile.mkdtemp()}/shop.db"

import database
import pytest
from app import legate, site
from fastapi.testclient import TestClient
from sqlalchemy import select
from support import Shop, list_orders, support

from legate.testing import ScriptedModel, call, tool_context


@pytest.fixture
def browser():
    with TestClient(site) as client:
        yield client
        client.portal.call(forget)


async def forget():
    async with database.pool.begin() as db:
        await db.run_sync(database.metadata.drop_all)


async def refunds():
    async with database.pool.connect() as db:
        return [(row.customer, row.amount) for row in await db.execute(select(database.refunds))]


def sign_in(browser, name):
    browser.post("/sign-in", data={"name": name, "password": "lamps"})


def say(browser, text):
    message = {"id": str(uuid.uuid4()), "role": "user", "content": text}
    return browser.post("/chat", json={"threadId": "1", "runId": "1", "messages": [message]})


def test_staff_lower_a_refund_and_it_is_paid_once(browser):
    sign_in(browser, "ann")
    say(browser, "My lamp is broken.")
    [request] = legate.pending.list()
    decision = f"/refunds/{request.id}", {"order": "A-1", "amount": 50}
    assert browser.post(decision[0], data=decision[1]).status_code == 403

    sign_in(browser, "sam")
    clicks = [browser.post(decision[0], data=decision[1]).status_code for _ in range(2)]
    assert clicks == [200, 409]
    assert browser.portal.call(refunds) == [("ann", 50)]


def test_no_model_can_refund_another_customers_order(browser):
    sign_in(browser, "ann")
    model = ScriptedModel([call("refund", order="B-2", amount=10), "Sorry."])
    with support.override(model=model):
        say(browser, "Refund B-2.")
    assert model.requests[-1].messages[-1].is_error
    assert browser.portal.call(refunds) == []


def test_small_refunds_add_up_to_one_that_needs_staff(browser):
    sign_in(browser, "ann")
    small = [call("refund", order="A-1", amount=amount) for amount in (15, 14)]
    with support.override(model=ScriptedModel(small)):
        say(browser, "Refund it in parts.")
    assert browser.portal.call(refunds) == [("ann", 15)]
    assert [each.arguments["amount"] for each in legate.pending.list()] == [14]


def test_a_tool_by_itself():
    async def items():
        await database.prepare()
        found = await list_orders(tool_context(deps=Shop(database.pool, "bob")))
        await database.pool.dispose()
        return [order["item"] for order in found]

    assert asyncio.run(items()) == ["floor lamp"]
