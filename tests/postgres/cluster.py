"""A PostgreSQL cluster of the tests' own, on loopback."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import psycopg

from legate.store.bootstrap import recorder_at
from legate.store.locations import location_of

PASSWORD = "pg-s3cret-word"
MASTER_KEY = "the master key of the tests"
_OWNER = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # It refuses to run as root.


def _program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    found = debian[-1] if debian else shutil.which(name)
    assert found, f"PostgreSQL's {name} is not installed; see .ci/install-debian"
    return found


class Cluster:
    """Its stores belong to an ordinary role. Unless `durable`, it never waits for the disk."""

    def __init__(self, durable=True):
        self._durable, self._numbers = durable, itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="legate-postgres-"))
        if _OWNER:
            shutil.chown(self.folder, _OWNER["user"])
        self._data = self.folder / "data"
        options = ["--username=admin", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self._run("initdb", *options, "--encoding=UTF8", "--no-locale", "--no-sync", self._data)
        with (self._data / "postgresql.conf").open("a") as file:
            file.write(f"port = {self.port}\nlisten_addresses = '127.0.0.1'\n")
            file.write(f"unix_socket_directories = '{self.folder}'\nfsync = {self._durable}\n")
        self.start()
        self.administer(f"CREATE ROLE legate LOGIN PASSWORD '{PASSWORD}'")
        template = self.new_database(name="migrated")
        with closing(recorder_at(location_of(template, Path()))) as recorder:
            recorder.prepare()
        return self

    def __exit__(self, *error):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--pgdata", self._data, "--log", self.folder / "log")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--pgdata", self._data, "--mode", mode)

    def start_from(self, copy, promote):
        """Go on from a copy of the data folder, as a replica that is promoted or as the server."""
        self.stop("immediate")
        shutil.rmtree(self._data)
        copy.rename(self._data)
        if promote:
            (self._data / "standby.signal").touch()
        self.start()
        if promote:
            self._run("pg_ctl", "promote", "--pgdata", self._data)

    def client(self, name, *arguments):
        self._run(name, "-h", self.folder, "-p", str(self.port), "-U", "admin", *arguments)

    def administer(self, statement, database="postgres"):
        place = {"host": str(self.folder), "port": self.port, "dbname": database}
        with psycopg.connect(**place, user="admin", autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self, options="", name=None):
        name = name or f"store{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER legate {options}")
        return f"postgresql://legate:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_store(self):
        """The variables that lead to it."""
        url = self.new_database("TEMPLATE migrated")
        return {"LEGATE_DATABASE_URL": url, "LEGATE_MASTER_KEY": MASTER_KEY}

    def drop_stores(self):
        for (name,) in self.administer("SELECT datname FROM pg_database WHERE datname ~ '^store'"):
            self.administer(f"DROP DATABASE {name} WITH (FORCE)")

    def _run(self, name, *arguments):
        done = subprocess.run([_program(name), *arguments], capture_output=True, **_OWNER)
        assert done.returncode == 0, done.stderr + done.stdout
