"""Random statements on each database, while a second connection keeps writing."""

import json
import os
import random
import threading
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count

import pytest

from tests.plans.kit import results
from tests.plans.test_databases import every, tried

pytestmark = pytest.mark.slow

SEEDS = int(os.environ.get("STATEMENT_SEEDS", 3))
THEIRS = 1000
"""The other writer's values begin here, and the plan's stay below."""
COLUMNS = {
    "parent": ("id", "code", "n"),
    "child": ("id", "parent", "n"),
    "tag": ("id", "parent"),
    "bag": ("v", "n"),
    "audit": ("v", "n"),
}
NOTE = "INSERT INTO audit (v, n) VALUES (NEW.id, NEW.n)"


def make(world):
    is_duck = world.type == "duckdb"  # It has no cascades, and no triggers for each row.
    refers = "" if is_duck else ", FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE {}"
    serial = "" if world.type in ("sqlite", "duckdb") else "id SERIAL PRIMARY KEY, "
    trigger = "CREATE TRIGGER noting AFTER UPDATE ON parent FOR EACH"
    triggers = {
        "sqlite": f"{trigger} ROW BEGIN {NOTE}; END",
        "mysql": f"{trigger} ROW {NOTE}",
        "duckdb": "CREATE TRIGGER noting AFTER INSERT ON tag FOR EACH STATEMENT "
        "INSERT INTO audit VALUES (0, 0)",
        "postgresql": f"CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {NOTE}; "
        f"RETURN NEW; END'; {trigger} ROW EXECUTE FUNCTION note()",
    }
    for statement in (
        "CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE, n INT)",
        "CREATE TABLE child (id INT PRIMARY KEY, parent INT, n INT"
        f"{refers.format('CASCADE ON UPDATE CASCADE')})",
        f"CREATE TABLE tag (id INT PRIMARY KEY, parent INT{refers.format('SET NULL')})",
        "CREATE TABLE bag (v INT, n INT)",
        f"CREATE TABLE audit ({serial}v INT, n INT)",
        f"INSERT INTO parent VALUES {', '.join(f'({n}, {n}, 0)' for n in range(1, 7))}",
        f"INSERT INTO child VALUES {', '.join(f'({n}, {n % 6 + 1}, 0)' for n in range(1, 12))}",
        "INSERT INTO tag VALUES (1, 1), (2, 1), (3, 4)",
        "INSERT INTO bag VALUES (1, 1), (1, 1), (2, NULL), (3, 1), (3, 2)",
        triggers[world.type],
    ):
        world.sql(statement)


def statement(chance, kind):
    a, b, n = chance.randint(1, 8), chance.randint(1, 8), chance.randint(1, 99)
    again = "ON DUPLICATE KEY UPDATE" if kind == "mysql" else "ON CONFLICT (id) DO UPDATE SET"
    return chance.choice(
        [
            f"INSERT INTO parent VALUES ({a}, {n + 10}, 1), (9, 9, 1) {again} n = parent.n + {n}",
            f"UPDATE parent SET n = n + {n} WHERE id BETWEEN {a} AND {a + 2}",
            f"UPDATE parent SET code = {b} WHERE id = {a}",
            f"UPDATE parent SET id = {n + 10} WHERE id = {a}",
            f"DELETE FROM parent WHERE id IN ({a}, {b})",
            f"INSERT INTO child SELECT id + {n * 10 % 800}, id, n FROM parent WHERE id <= {a}",
            f"UPDATE child SET parent = {a} WHERE id IN ({b}, {b + 1})",
            f"INSERT INTO tag VALUES ({n}, {a})",
            f"INSERT INTO bag VALUES ({a % 4}, 1), ({a % 4}, 1)",
            f"UPDATE bag SET n = {b} WHERE v = {a % 4}",
            f"DELETE FROM bag WHERE v = {a % 4}",
        ]
    )


def rows(world, theirs=False):
    def of(table, columns):
        where = f"{columns[0]} {'>=' if theirs else '<'} {THEIRS}"
        return Counter(world.sql(f"SELECT {', '.join(columns)} FROM {table} WHERE {where}"))

    return {table: of(table, columns) for table, columns in COLUMNS.items()}


def patched(before, diff, bag):
    """The rows as the diff says that they will be. `bag` has that table's rows by their rowid."""
    after, lines = {table: Counter(own) for table, own in before.items()}, diff.splitlines()
    changes = []
    for number, line in enumerate(lines):
        if line.startswith("+++ b/"):
            table = line.removeprefix("+++ b/")
        elif line.startswith("@@"):
            kind = line.split()[-1]
        elif line[:2] == "-{" or (line[:2] == "+{" and kind == "inserted"):
            sides = (line, lines[number + 1]) if kind == "updated" else (line,)
            given = [{k: v and int(v) for k, v in json.loads(s[1:]).items()} for s in sides]
            changes.append((table, kind, given))
    for table, kind, given in changes:
        names, old = COLUMNS[table], given[0]
        row = tuple(map(old.get, names))
        if kind == "updated":
            shown = [(n, old[name]) for n, name in enumerate(names) if name in old]
            alike = (r for r in before[table] if all(r[n] == value for n, value in shown))
            row = bag[old["rowid"]] if "rowid" in old else next(alike)
            after[table][tuple(given[1].get(*pair) for pair in zip(names, row, strict=True))] += 1
        after[table][row] += 1 if kind == "inserted" else -1
    assert not any(-own for own in after.values())
    return {table: +own for table, own in after.items()}


@contextmanager
def writing(world, written):
    """Write in every table during the block. DuckDB lets one program in, so there it is before."""
    stop = threading.Event()

    def write(once=False):
        with closing(world.connect()) as connection:
            for n in count(THEIRS + len(written)):
                cursor = connection.cursor()
                cursor.execute(f"INSERT INTO parent VALUES ({n}, {n}, 0)")
                cursor.execute(f"UPDATE parent SET n = 1 WHERE id = {n}")
                cursor.execute(f"INSERT INTO child VALUES ({n}, {n}, 0)")
                cursor.execute(f"INSERT INTO bag VALUES ({n}, 0)")
                written.append(n)
                if once or stop.wait(0.01):
                    return

    write(once=True)
    (thread := threading.Thread(target=write if world.type != "duckdb" else None)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@every
@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_reviewed_change_is_applied_and_taken_back_beside_another_writer(
    app, world, request, monkeypatch, tmp_path, seed
):
    chance, written = random.Random(seed), []
    statements = list(dict.fromkeys(statement(chance, world.type) for _ in range(7)))
    make(world)
    before = rows(world)
    bag = world.sql("SELECT rowid, v, n FROM bag") if world.type == "sqlite" else ()
    with writing(world, written):
        plan = tried(app, *statements)
    with writing(world, written):
        app.plans.apply(plan.id)
    applied = rows(world)
    with writing(world, written):
        app.plans.rollback(plan.id)
    assert applied == patched(before, app.plans.diff(plan.id), {r[0]: r[1:] for r in bag})
    assert rows(world) == before
    theirs = rows(world, theirs=True)
    assert theirs["parent"] == Counter((n, n, 1) for n in written)
    assert theirs["child"] == Counter((n, n, 0) for n in written)
    assert theirs["bag"] == Counter((n, 0) for n in written)
    assert theirs["audit"] == Counter((n, 1) for n in written if world.type != "duckdb")

    (tmp_path / "twin").mkdir()
    monkeypatch.chdir(tmp_path / "twin")
    make(twin := type(world)(request))
    with closing(twin.connect()) as connection:
        cursor = connection.cursor()
        if world.type == "sqlite":
            cursor.execute("PRAGMA foreign_keys = ON")
        for sql, result in zip(statements, results(app, plan), strict=True):
            if isinstance(result, str):
                with pytest.raises(Exception, match=r"(?i)constraint|duplicate"):
                    cursor.execute(sql)
            else:
                cursor.execute(sql)
    assert applied == rows(twin)
