"""The read model of credentials, schemes and URL mappings. It holds no secret."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, select

from legate.domain import credentials as c
from legate.projections.tables import auth_schemes, credentials, url_mappings
from legate.store.rows import Recorded


def project(connection: Connection, events: Sequence[tuple[int, Recorded]]) -> None:
    def insert(table: Table, **row: Any) -> None:
        connection.execute(table.insert().values(row))

    def delete(table: Table, **key: Any) -> None:
        connection.execute(table.delete().filter_by(**key))

    for position, recorded in events:
        match recorded.event:
            case c.CredentialStored(name=name, type=type, secret=entry):
                delete(credentials, name=name)
                insert(credentials, position=position, name=name, type=type, vault_entry=entry)
            case c.CredentialDeleted(name=name):
                delete(credentials, name=name)
            case c.SchemeCreated(scheme=scheme):
                insert(auth_schemes, position=position, **scheme.model_dump())
            case c.SchemeDeleted(name=name):
                delete(auth_schemes, name=name)
            case c.MappingCreated(mapping=mapping):
                insert(url_mappings, position=position, **mapping.model_dump())
            case c.MappingDeleted(mapping=mapping):
                delete(url_mappings, **mapping.model_dump())


def read(connection: Connection) -> c.AuthRegistry:
    """Return the credentials and the schemes in order of name, and the mappings oldest first."""

    def rows(table: Table, order: str) -> list[dict[str, Any]]:
        query = select(*(column for column in table.c if column.name != "position"))
        return [row._asdict() for row in connection.execute(query.order_by(table.c[order]))]

    return c.AuthRegistry(
        {
            row["name"]: c.CredentialStored(secret=row.pop("vault_entry"), **row)
            for row in rows(credentials, "name")
        },
        {row["name"]: c.Scheme(**row) for row in rows(auth_schemes, "name")},
        [c.UrlMapping(**row) for row in rows(url_mappings, "position")],
    )
