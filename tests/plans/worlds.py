"""A real resource of each type, a change to it, and a check that passes only after that change.

`state` reads it with no code of Legate's, and `edit` changes by hand what the plan changes.
"""

import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from legate.testing import call
from tests.plans.kit import run_sql, write
from tests.plans.servers import PASSWORD

BROKEN, MENDED = (f"def add(a, b):\n    return a {sign} b\n" for sign in "-+")
TEST = "from calc import add\n\nassert add(2, 3) == 5\n"
FILES = {"calc.py": BROKEN, "test_calc.py": TEST, "old/notes.txt": "stale\n"}
MEND = call("edit_file", path="calc.py", old="a - b", new="a + b")


def files_in(root):
    found = (p for p in sorted(Path(root).rglob("*")) if ".git" not in p.parts)
    return {
        str(p.relative_to(root)): p.is_file() and (p.read_bytes(), p.stat().st_mode) for p in found
    }


class Directory:
    type, fields = "directory", {}
    script = {"Mend add": [MEND], "Document it": [write("docs/add.md", "It adds.\n")]}
    check = f"{sys.executable} test_calc.py"
    shown = "-    return a - b\n+    return a + b\n"

    def __init__(self, request=None, name="project"):
        self.location = self.root = Path(name).resolve()
        for path, text in FILES.items():
            self.put(path, text)

    def put(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def state(self):
        return files_in(self.root)

    def is_mended(self):
        return (self.root / "calc.py").read_text() == MENDED

    def edit(self):
        self.put("calc.py", "def add(a, b):\n    return sum((a, b))\n")

    def register(self, app, name="it", **fields):
        app.resources.add(name, self.type, self.location, fields=self.fields | fields)
        return self


class File(Directory):
    type, script = "file", {"Mend add": [MEND]}
    check = "grep -q 'a + b' calc.py"

    def __init__(self, request=None):
        super().__init__()
        self.location = self.root / "calc.py"


class Git(Directory):
    type = "git"

    def __init__(self, request=None, name="project"):
        super().__init__(request, name)
        self.git("init", "-q", "-b", "main")
        self.commit()

    def git(self, *words, **options):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        command = ["git", "-C", self.root, *who, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "By hand")

    def state(self):
        own = "status --porcelain", "branch --list main", "stash list"
        return super().state(), [self.git(*words.split()) for words in own]

    def leftovers(self):
        return (
            self.git("branch", "--list", "legate/*").split()
            + self.git("worktree", "list").splitlines()[1:]
        )

    def edit(self):
        super().edit()
        self.commit()


class Bucket(Directory):
    type = "cloud.s3"

    def __init__(self, request):
        import boto3

        self.fields = {"endpoint_url": f"http://127.0.0.1:{request.getfixturevalue('minio')}"}
        keys = {"aws_access_key_id": "legate", "aws_secret_access_key": PASSWORD}
        self.client = boto3.client("s3", region_name="us-east-1", **self.fields, **keys)
        self.bucket = uuid.uuid4().hex
        self.client.create_bucket(Bucket=self.bucket)
        super().__init__()
        self.client.put_object(Bucket=self.bucket, Key="site-other/calc.py", Body=b"not ours")
        self.location = f"s3://legate:{quote(PASSWORD, safe='')}@{self.bucket}/site"

    def put(self, path, text):
        own = {"ContentType": "text/x-own", "Metadata": {"by": "hand"}}
        self.client.put_object(Bucket=self.bucket, Key=f"site/{path}", Body=text.encode(), **own)

    def state(self):
        keys = (each["Key"] for each in self.client.list_objects_v2(Bucket=self.bucket)["Contents"])
        found = {key: self.client.get_object(Bucket=self.bucket, Key=key) for key in keys}
        return {k: (o["Body"].read(), o["ContentType"], o["Metadata"]) for k, o in found.items()}

    def is_mended(self):
        return self.state()["site/calc.py"] == (MENDED.encode(), "text/x-own", {"by": "hand"})


class Sqlite:
    type, fields = "sqlite", {}
    script = {
        "Mend the price": [run_sql("UPDATE items SET price = 5 WHERE price < 0")],
        "Swap a row": [
            run_sql("DELETE FROM items WHERE id = 3"),
            run_sql("INSERT INTO items VALUES (4, '100% d''art', NULL)"),
        ],
    }
    check = "sql: SELECT count(*) = 0 FROM items WHERE price < 0"
    shown = "# items: 1 updated (price: 1), 1 deleted, 1 inserted\n"
    register = Directory.register

    def __init__(self, request=None):
        self.location = self.make(request)
        self.sql("CREATE TABLE items (id INTEGER PRIMARY KEY, name VARCHAR(40), price INTEGER)")
        self.sql("INSERT INTO items VALUES (1, 'pen', -5), (2, 'ink', 7), (3, 'café', 1)")

    def make(self, request):
        return Path(f"shop.{self.type}").resolve()

    def connect(self):
        return sqlite3.connect(self.location, isolation_level=None)

    def sql(self, statement):
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else None

    def state(self):
        return self.sql("SELECT * FROM items ORDER BY id")

    def is_mended(self):
        return self.state() == [(1, "pen", 5), (2, "ink", 7), (4, "100% d'art", None)]

    def edit(self):
        self.sql("UPDATE items SET price = -9 WHERE id = 1")


class DuckDb(Sqlite):
    type = "duckdb"

    def connect(self):
        import duckdb

        return duckdb.connect(self.location)


class PostgreSql(Sqlite):
    type = "postgresql"

    def make(self, request):
        return request.getfixturevalue("cluster").new_database(name=f"shop{uuid.uuid4().hex}")

    def connect(self):
        import psycopg

        return psycopg.connect(self.location, autocommit=True)


class MySql(Sqlite):
    type = "mysql"

    def make(self, request):
        self.port, self.database, name = request.getfixturevalue("mariadb"), None, uuid.uuid4().hex
        self.sql(f"CREATE DATABASE shop{name}")
        self.database = f"shop{name}"
        return f"mysql://legate:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{self.database}"

    def connect(self):
        import pymysql

        place = {"host": "127.0.0.1", "port": self.port, "database": self.database}
        return pymysql.connect(**place, user="legate", password=PASSWORD, autocommit=True)
