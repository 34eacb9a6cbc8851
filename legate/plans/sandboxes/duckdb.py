"""A DuckDB database."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import duckdb

from legate.domain.values import Json
from legate.plans.sandboxes import rows
from legate.plans.sandboxes.disk import copy
from legate.plans.sandboxes.embedded import EmbeddedDatabase, identifier

_CONFINED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "lock_configuration": True,
}
_DEFINITIONS = {
    **dict.fromkeys(
        ("tables", "indexes", "views", "sequences", "triggers"), "concat(sql, ' -- ' || comment)"
    ),
    "columns": "'COMMENT ON ' || table_name || '.' || column_name || ': ' || comment",
    "schemas": "'CREATE SCHEMA ' || nullif(schema_name, 'main')",
    "functions": (
        "concat('CREATE MACRO ', schema_name, '.', function_name, parameters::VARCHAR, "
        "parameter_types::VARCHAR, ' AS ', macro_definition, ' -- ' || comment)"
    ),
}
_OWN = "database_name = current_database()"


class DuckDb(EmbeddedDatabase):
    dialect = "DuckDB"
    _errors = duckdb.Error

    def query(self, statement: str, *, may_write: bool) -> dict[str, Json]:
        self._check_copy()
        with closing(_open(self.working_copy, read_only=not may_write)) as connection:
            limit = threading.Timer(self.fields["timeout"], connection.interrupt)
            limit.start()
            try:
                return rows.result_of(connection.execute(statement))
            except duckdb.Error as error:
                raise self._failed(error, isinstance(error, duckdb.InterruptException)) from None
            finally:
                limit.cancel()

    @classmethod
    def _connect(cls, path: Path) -> closing[duckdb.DuckDBPyConnection]:
        return closing(_open(path, read_only=True))

    @classmethod
    def _tables(cls, connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
        """Return each table's query. It reads text, since Python lacks some of DuckDB's types."""
        found = connection.execute(
            f"SELECT database_name, schema_name, table_name FROM duckdb_tables() WHERE {_OWN}"
        )
        return {
            f"{schema}.{name}".removeprefix("main."): (
                f"SELECT COLUMNS(*)::VARCHAR FROM {identifier(database, schema, name)}"
            )
            for database, schema, name in found.fetchall()
        }

    def _schema(self, connection: duckdb.DuckDBPyConnection) -> list[str]:
        queries = (
            f"SELECT {sql} FROM duckdb_{of}() WHERE {_OWN}" for of, sql in _DEFINITIONS.items()
        )
        found = connection.execute(" UNION ALL ".join(queries)).fetchall()
        return [sql for (sql,) in found if sql] + list(_types(connection))

    def _copy(self, source: Path, target: Path) -> None:
        spare = self.folder / "copying.db"
        _log_of(spare).unlink(missing_ok=True)
        with self._reading(source):  # Which keeps writers out.
            if _log_of(source).exists():
                copy(_log_of(source), _log_of(spare), sync=False)
            copy(source, spare, sync=False)
        with self._explained(source), closing(_open(spare, read_only=False)) as connection:
            connection.execute("CHECKPOINT")
        copy(spare, target)
        spare.unlink()

    @contextmanager
    def _replacing(self, source: Path) -> Iterator[duckdb.DuckDBPyConnection]:
        real = Path(self.location)
        with closing(_open(real, read_only=False)) as connection:
            yield connection
            connection.execute("CHECKPOINT")  # Its log must not be played into the new file.
            copy(source, real)


def _types(connection: duckdb.DuckDBPyConnection) -> Iterator[str]:
    """Describe the user-defined types in full. The catalogue gives only a kind, such as STRUCT."""
    named = "database_name, schema_name, type_name, concat(' -- ' || comment)"
    found = connection.execute(f"SELECT {named} FROM duckdb_types() WHERE {_OWN} AND NOT internal")
    for *path, comment in found.fetchall():
        [(spelt,)] = connection.execute(f"SELECT typeof(NULL::{identifier(*path)})").fetchall()
        yield f"CREATE TYPE {path[1]}.{path[2]} AS {spelt}{comment}"


def _open(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, read_only, dict(_CONFINED))


def _log_of(path: Path) -> Path:
    return Path(f"{path}.wal")
