"""Insert many rows into a table at once."""

from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Table


def insert_all(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows that all have the first one's columns.

    On SQLite this bypasses SQLAlchemy, which takes longer to bind a row than SQLite to store it.
    """
    if (dialect := connection.dialect).name != "sqlite":
        connection.execute(table.insert(), rows)
        return
    given, cells = [column for column in table.c if column.name in rows[0]], []
    for column in given:
        values = map(itemgetter(column.name), rows)
        convert = column.type.dialect_impl(dialect).bind_processor(dialect)
        cells.append(map(convert, values) if convert else values)
    names, marks = ", ".join(column.name for column in given), ", ".join("?" * len(given))
    statement = f"INSERT INTO {table.name} ({names}) VALUES ({marks})"
    connection.exec_driver_sql(statement, list(zip(*cells, strict=True)))
