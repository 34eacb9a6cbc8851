"""Alembic revisions, which own every table."""

import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path

REVISIONS = ("0001",)
"""Oldest first. Listed here so that opening an up-to-date store need not import Alembic."""

_running = threading.Lock()  # Alembic keeps its context in module globals.


def upgrade(connect: Callable[[], sqlite3.Connection]) -> None:
    """Apply the missing revisions in one transaction."""
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.exc import DBAPIError

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    engine = create_engine("sqlite://", creator=connect, poolclass=NullPool)
    try:
        with _running, engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise error.orig or error from None
