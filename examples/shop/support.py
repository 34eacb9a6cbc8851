"""The support agent. One object serves every customer, and `deps` says whose turn it is."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

import stand_in
from database import orders, pool, refunds
from pydantic import Field
from sqlalchemy import func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncEngine

from legate import Agent, ToolContext, ToolError, tool

NO_QUESTIONS_ASKED = 20


@dataclass
class Shop:
    pool: AsyncEngine
    customer: str


def open_shop(context: ToolContext) -> Shop:
    """Called whenever a run starts or goes on, for the session's user and never the approver."""
    if not context.user_id:
        raise PermissionError("support is for customers who have signed in")
    return Shop(pool, context.user_id)


@tool(effect="read")
async def list_orders(context: ToolContext[Shop]) -> list[dict[str, Any]]:
    """The customer's orders, with their prices and refunds in euros."""
    async with context.deps.pool.connect() as db:
        own = select(orders).where(orders.c.customer == context.deps.customer)
        return [dict(row) for row in (await db.execute(own)).mappings()]


async def needs_staff(amount: int, context: ToolContext[Shop]) -> bool:
    """Earlier refunds count too, so that many small ones cannot pass for a large one."""
    async with context.deps.pool.connect() as db:
        total = select(func.sum(refunds.c.amount))
        so_far = await db.scalar(total.where(refunds.c.customer == context.deps.customer))
    return (so_far or 0) + amount > NO_QUESTIONS_ASKED


@tool(effect="idempotent", approval=needs_staff, approval_timeout=7 * 24 * 3600)
async def refund(
    order: str, amount: Annotated[int, Field(gt=0)], context: ToolContext[Shop]
) -> str:
    """Pay the customer back for an order, in whole euros."""
    key, customer = context.idempotency_key, context.deps.customer
    async with context.deps.pool.begin() as db:
        # After a crash the call runs again, with the same key.
        if not await db.scalar(select(refunds.c.key).where(refunds.c.key == key)):
            total = orders.c.refunded + amount
            allowed = orders.c.id == order, orders.c.customer == customer, total <= orders.c.price
            changed = await db.execute(update(orders).where(*allowed).values(refunded=total))
            if not changed.rowcount:
                raise ToolError(f"the customer has no order {order} with {amount} euros to refund")
            await db.execute(insert(refunds).values((key, customer, order, amount)))
    return f"Refunded {amount} euros for order {order}."


support: Agent[str, Shop] = Agent(
    "support",
    instruction="You help the customers of a lamp shop. Look up an order before you refund it.",
    model=os.environ.get("LEGATE_MODEL") or stand_in.model,
    tools=[list_orders, refund],
    deps=open_shop,
)
