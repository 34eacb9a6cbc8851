"""Alembic revisions, which own every table."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sqlalchemy import Engine

REVISIONS = ("0001", "0002", "0003", "0004", "0005", "0006")
"""Oldest first. Listed here so that opening an up-to-date store need not import Alembic."""

SQLITE_SCHEMA = Path(__file__).with_name("sqlite.sql")
"""What the revisions make of an empty file. Importing Alembic would be a third of a first run."""

_running = threading.Lock()  # Alembic keeps its context in module globals.


def upgrade(engine: "Engine", begin: str) -> None:
    """Apply the missing revisions in one transaction, which the statement `begin` sets up."""
    from alembic import command
    from alembic.config import Config
    from sqlalchemy.exc import DBAPIError

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        with _running, engine.begin() as connection:
            connection.exec_driver_sql(begin)
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except DBAPIError as error:
        raise error.orig or error from None
    finally:
        engine.dispose()
