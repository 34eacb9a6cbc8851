"""The shop's own data, behind an async connection pool. Prices are whole euros."""

import hashlib
import os

from sqlalchemy import Boolean, Column, Integer, MetaData, String, Table, insert, select
from sqlalchemy.ext.asyncio import create_async_engine

pool = create_async_engine(os.environ.get("SHOP_DATABASE_URL", "sqlite+aiosqlite:///shop.db"))
metadata = MetaData()

people = Table(
    "people",
    metadata,
    Column("name", String, primary_key=True),
    Column("password_hash", String),
    Column("is_staff", Boolean),
)
sign_ins = Table(
    "sign_ins", metadata, Column("cookie", String, primary_key=True), Column("name", String)
)
orders = Table(
    "orders",
    metadata,
    Column("id", String, primary_key=True),
    Column("customer", String),
    Column("item", String),
    Column("price", Integer),
    Column("refunded", Integer, default=0),
)
refunds = Table(
    "refunds",
    metadata,
    Column("key", String, primary_key=True),
    Column("customer", String),
    Column("order_id", String),
    Column("amount", Integer),
)


def password_hash(name: str, password: str) -> str:
    return hashlib.scrypt(password.encode(), salt=name.encode(), n=2**14, r=8, p=1).hex()


async def prepare() -> None:
    """Make the tables, and fill them at the first start."""
    async with pool.begin() as db:
        await db.run_sync(metadata.create_all)
        if await db.scalar(select(people.c.name)):
            return
        for name, is_staff in [("ann", False), ("bob", False), ("sam", True)]:
            hashed = password_hash(name, "lamps")
            await db.execute(insert(people).values((name, hashed, is_staff)))
        stock = [("A-1", "ann", "desk lamp", 80, 0), ("B-2", "bob", "floor lamp", 120, 0)]
        await db.execute(insert(orders).values(stock))
