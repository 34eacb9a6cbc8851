"""The script for a new SQLite store. `python -m tests.store.schema` writes it anew."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from legate import migrations
from legate.store.sqlite.recorder import SqliteRecorder

_HEAD = "-- Generated from the revisions by `python -m tests.store.schema`.\n"
_SEARCH_MAKES = "message_search_"


def script():
    with tempfile.TemporaryDirectory() as folder:
        with closing(SqliteRecorder(file := Path(folder, "migrated.db"))) as recorder:
            migrations.upgrade(recorder.engine(), "BEGIN IMMEDIATE")
        with closing(sqlite3.connect(file)) as connection:
            return _HEAD + "".join(f"{' '.join(each.split())};\n" for each in _dump(connection))


def _dump(connection):
    made = connection.execute("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")
    for kind, name, statement in made.fetchall():
        if not name.startswith(_SEARCH_MAKES):
            yield statement
            rows = connection.execute(f"SELECT * FROM {name}") if kind == "table" else ()
            yield from (f"INSERT INTO {name} VALUES ({', '.join(map(repr, row))})" for row in rows)


if __name__ == "__main__":
    migrations.SQLITE_SCHEMA.write_text(script(), "utf-8")
