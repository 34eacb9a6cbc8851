import sqlite3
import uuid
from contextlib import closing

import pytest

from legate import ConflictError
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import executed, results, run_sql

pytestmark = pytest.mark.slow

servers = on(worlds.PostgreSql, worlds.MySql)
every = on(worlds.Sqlite, worlds.DuckDb, worlds.PostgreSql, worlds.MySql)

REFUSED = {
    "sqlite": ["ATTACH 'made.db' AS other", "VACUUM INTO 'made.db'", "PRAGMA writable_schema = 1"],
    "duckdb": ["COPY items TO 'made.db'", "ATTACH 'made.db'", "SET enable_external_access = true"],
    "postgresql": [
        *("COMMIT", "-- hi\rCOMMIT", "/* /* */ SELECT */ COMMIT", "SELECT 1; COMMIT", "VACUUM"),
        *("CREATE INDEX CONCURRENTLY i ON items (name)", "SELECT setval('s', 1)", "DO 'BEGIN END'"),
    ],
    "mysql": [
        *("COMMIT", "CREATE TABLE t (a INT)", "TRUNCATE items", "SELECT 1; COMMIT"),
        *("SELECT 1 INTO OUTFILE 'made.db'", "DELETE FROM mysql.user WHERE 0", "DELETE FROM plain"),
    ],
}


def tried(app, *statements, **terms):
    return executed(app, {"Change": [run_sql(each) for each in statements]}, **terms)


@every
def test_what_could_not_be_rolled_back_is_refused(app, world, tmp_path):
    if world.type == "mysql":
        world.sql("CREATE TABLE plain (a INT) ENGINE = MyISAM")
    before = world.state()
    plan = tried(
        app, "DELETE FROM items WHERE id = 1", *REFUSED[world.type], "SELECT count(*) FROM items"
    )
    _, *refusals, left = results(app, plan)
    assert [type(each) for each in refusals] == [str] * len(REFUSED[world.type]), refusals
    assert int(left["rows"][0][0]) == 2
    app.plans.reject(plan.id)
    assert (world.state(), list(tmp_path.rglob("made.db"))) == (before, [])


@every
def test_a_statement_that_fails_or_takes_too_long_leaves_no_trace(app, world):
    app.resources.add("it", world.type, world.location, fields={"timeout": 1}, replace=True)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
    slow = "SELECT SLEEP(5)" if world.type == "mysql" else endless
    plan = tried(app, "DELETE FROM items; SELECT nothing FROM nowhere", slow)
    assert [type(each) for each in results(app, plan)] == [str, str]
    assert plan.changed == []


@on(worlds.Sqlite, worlds.DuckDb, worlds.PostgreSql)
def test_additions_to_the_schema_are_shown_applied_and_rolled_back(app, world):
    before = world.state()
    plan = tried(
        app,
        "ALTER TABLE items ADD COLUMN stock INTEGER",
        "UPDATE items SET stock = 9, price = 1 WHERE id = 2",
        "CREATE TABLE tags (id INTEGER PRIMARY KEY, tag TEXT UNIQUE)",
        "INSERT INTO tags VALUES (1, 'new')",
        "CREATE INDEX by_name ON items (name)",
    )
    diff = app.plans.diff(plan.id)
    assert ("by_name" in diff, '"tag": "new"' in diff, '"pen"' in diff) == (True, True, False)
    app.plans.apply(plan.id)
    assert world.sql("SELECT stock FROM items WHERE id = 2") == [(9,)]
    app.plans.rollback(plan.id)
    assert world.state() == before
    world.sql("CREATE TABLE tags (a INTEGER)")


@on(worlds.PostgreSql)
def test_a_final_change_needs_its_own_tick(app, world):
    plan = tried(app, "ALTER TABLE items DROP COLUMN price")
    assert [(each.final, each.text) for each in plan.done] == [
        (True, "it: ALTER TABLE items DROP COLUMN price is final")
    ]
    with pytest.raises(ConflictError, match="needs its own tick: 1"):
        app.plans.apply(plan.id)
    with pytest.raises(ConflictError, match="a part of the change cannot be rolled back"):
        app.plans.rollback(app.plans.apply(plan.id, ticked=[1]).id)


@servers
def test_other_rows_may_change_meanwhile_and_cascades_are_put_back(app, world):
    blob, real = ("BYTEA", "REAL") if world.type == "postgresql" else ("BLOB", "FLOAT")
    world.sql(
        f"CREATE TABLE sales (item INTEGER, data {blob}, weight {real}, note TEXT, "
        "FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)"
    )
    world.sql(r"INSERT INTO sales VALUES (3, 'é', 1.2345678, '\\x41'), (2,'',0,''), (2,'',0,'')")
    sales = "SELECT item, data, weight * 1e0, note FROM sales ORDER BY item"
    before = world.sql(sales)
    plan = tried(app, "DELETE FROM items WHERE id = 3", "INSERT INTO sales VALUES (2, '', 0, '')")
    assert "--- a/sales" in app.plans.diff(plan.id)
    world.sql("UPDATE items SET price = 8 WHERE id = 2")
    app.plans.apply(plan.id)
    world.sql("UPDATE items SET price = 9 WHERE id = 2")
    app.plans.rollback(plan.id)
    assert (world.state(), world.sql(sales)) == (
        [(1, "pen", -5), (2, "ink", 9), (3, "café", 1)],
        before,
    )


@servers
def test_rollback_does_not_cascade_into_a_later_row(app, world):
    world.sql(
        "CREATE TABLE sales (item INT, FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)"
    )
    plan = app.plans.apply(tried(app, "INSERT INTO items VALUES (9, 'new', 1)").id)
    world.sql("INSERT INTO sales VALUES (9)")
    with pytest.raises(ConflictError, match=r"later edits in it: .*sales"):
        app.plans.rollback(plan.id)
    assert world.sql("SELECT * FROM sales") == [(9,)]


@servers
def test_generated_ids_are_those_that_were_reviewed(app, world):
    world.sql(
        "CREATE TABLE orders (id SERIAL PRIMARY KEY, at TIMESTAMP DEFAULT CURRENT_TIMESTAMP, n INT)"
    )
    plan = tried(
        app, "INSERT INTO orders (n) VALUES (1), (2)", "UPDATE orders SET n = 7 WHERE id = 2"
    )
    app.plans.apply(plan.id)
    assert world.sql("SELECT id, n FROM orders ORDER BY id") == [(1, 1), (2, 7)]


@on(worlds.PostgreSql)
def test_what_a_trigger_did_is_shown_and_taken_back(app, world):
    world.sql("CREATE TABLE seen (id SERIAL, item INT)")
    world.sql(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN INSERT INTO seen (item) VALUES (NEW.id); RETURN NEW; END'"
    )
    world.sql("CREATE TRIGGER noting AFTER UPDATE ON items FOR EACH ROW EXECUTE FUNCTION note()")
    plan = tried(app, "UPDATE items SET price = 0 WHERE id = 1")
    assert "+++ b/seen" in app.plans.diff(plan.id)
    app.plans.rollback(app.plans.apply(plan.id).id)
    assert world.sql("SELECT * FROM seen") == []
    world.edit()
    assert world.sql("SELECT item FROM seen") == [(1,)]


@servers
def test_rebase_shows_the_rows_that_the_statements_now_change(app, world):
    plan = executed(app, world.script)
    world.edit()
    app.plans.rebase(plan.id)
    assert '"price": "-9"' in app.plans.diff(plan.id)
    app.plans.apply(plan.id)
    assert world.is_mended()


@servers
def test_a_change_past_the_limit_is_refused(app, world):
    app.resources.add("it", world.type, world.location, fields={"max_rows": 2}, replace=True)
    plan = tried(app, "DELETE FROM items", "DELETE FROM items WHERE id = 1")
    assert "max_rows is 2" in results(app, plan)[0]
    assert app.plans.diff(plan.id).startswith("# items: 1 deleted")


@on(worlds.Sqlite)
def test_a_database_that_a_program_has_open_in_wal_mode_is_applied_in_place(app, world):
    with closing(world.connect()) as program:
        program.execute("PRAGMA journal_mode = WAL")
        program.execute("UPDATE items SET price = -6 WHERE id = 1")
        plan = executed(app, world.script, checks=['test -s "$LEGATE_RESOURCE_IT"'])
        assert '"price": -6' in app.plans.diff(plan.id)
        app.plans.apply(plan.id)
        assert program.execute("SELECT price FROM items WHERE id = 1").fetchall() == [(5,)]
    with closing(sqlite3.connect(world.location)) as later:
        assert later.execute("PRAGMA journal_mode").fetchall() == [("wal",)]


@on(worlds.DuckDb)
@pytest.mark.parametrize(
    "change",
    [
        "SELECT nextval('s')",
        "COMMENT ON COLUMN items.id IS 'key'",
        "DROP TYPE base.place; CREATE TYPE base.place AS STRUCT(town TEXT)",
        "CREATE OR REPLACE MACRO less(b, a) AS a - b",
        "CREATE OR REPLACE MACRO more(a, b := 6) AS a + b",
        "CREATE TRIGGER t AFTER INSERT ON items FOR EACH STATEMENT DELETE FROM base.t",
    ],
    ids=["sequence", "comment", "type", "macro", "default", "trigger"],
)
def test_all_of_the_schema_counts_as_a_change(app, world, change):
    world.sql(
        "CREATE SEQUENCE s; CREATE SCHEMA base; CREATE TABLE base.t (a INT); "
        "CREATE TYPE base.place AS STRUCT(street TEXT); CREATE MACRO less(a, b) AS a - b; "
        "CREATE MACRO more(a, b := 5) AS a + b"
    )
    plan, other = tried(app, change), tried(app, "DELETE FROM items")
    assert "(schema)" in app.plans.diff(plan.id)
    for step in (app.plans.apply, app.plans.rollback):
        step(plan.id)
    world.sql(change)
    app.plans.apply(other.id)
    assert tried(app, change).changed == (["it"] if "nextval" in change else [])


@on(worlds.Sqlite)
def test_a_row_that_gets_another_rowid_is_in_the_diff(app, world):
    for statement in (
        "CREATE TABLE t (v)",
        "INSERT INTO t VALUES ('a'), ('b')",
        "CREATE TABLE w (v PRIMARY KEY) WITHOUT ROWID",
    ):
        world.sql(statement)
    plan = tried(app, "DELETE FROM t WHERE v = 'a'; INSERT INTO t VALUES ('a')")
    assert '+{"rowid": 3, "v": "a"}' in app.plans.diff(plan.id)


@every
def test_a_check_fails_on_zero_of_any_type(app, world):
    checks = [f"sql: SELECT CAST({number} AS DECIMAL(5, 2))" for number in (0, 0.5, 10)]
    assert [each.passed for each in tried(app, checks=checks).checks] == [False, True, True]


@on(worlds.PostgreSql)
@pytest.mark.parametrize(
    ("statement", "is_final"),
    [
        ("ALTER TABLE items ADD luck FLOAT DEFAULT random()", True),
        ("ALTER TABLE items ADD sold BOOL NOT NULL DEFAULT true", False),
        ("ALTER TABLE items ADD tenant INT,\nENABLE ROW LEVEL SECURITY", True),
        ("DELETE FROM items", False),
        ('ALTER TABLE "Order Items" ADD a NUMERIC(5, 2), ADD b INT', False),
        ("CREATE INDEX ON parted (id)", False),
        ("UPDATE ONLY items SET price = 2", False),
    ],
)
def test_a_change_is_called_final_or_can_be_rolled_back(app, world, statement, is_final):
    world.sql(
        'CREATE TABLE "Order Items" (id INT); CREATE TABLE parted (id INT) PARTITION BY LIST (id); '
        "CREATE TABLE part PARTITION OF parted DEFAULT; CREATE TABLE heir () INHERITS (items); "
        "INSERT INTO heir VALUES (1, 'heir', 1)"
    )
    before, plan = sorted(world.state()), tried(app, statement)
    assert (plan.changed, bool(plan.done)) == (["it"], is_final)
    if not is_final:
        assert app.plans.rollback(app.plans.apply(plan.id).id).status == "rolled_back"
        assert sorted(world.state()) == before


@servers
def test_a_time_that_the_server_does_not_make_is_the_one_that_was_reviewed(app, world):
    world.sql("CREATE TABLE days (id INT PRIMARY KEY, day DATE)")
    world.sql("CREATE TABLE source (day DATE)")
    world.sql("INSERT INTO days VALUES (1, NULL)")
    world.sql("INSERT INTO source VALUES ('2020-01-01')")
    plan = tried(app, "UPDATE days SET day = (SELECT day FROM source)")
    world.sql("UPDATE source SET day = '2021-01-01'")
    app.plans.apply(plan.id)
    assert str(world.sql("SELECT day FROM days")[0][0]) == "2020-01-01"


@servers
def test_a_time_that_the_server_makes_is_the_one_that_was_reviewed(app, world):
    world.sql(f"CREATE TABLE seen (at {'DATETIME' if world.type == 'mysql' else 'TIMESTAMP'}(6))")
    plan = tried(app, "INSERT INTO seen VALUES (CURRENT_TIMESTAMP(6))")
    app.plans.apply(plan.id)
    assert str(world.sql("SELECT at FROM seen")[0][0]).rstrip("0") in app.plans.diff(plan.id)


@on(worlds.PostgreSql)
@pytest.mark.parametrize(
    "later",
    [
        "CREATE POLICY p ON made USING (true)",
        "CREATE STATISTICS s ON a, b FROM made",
        "CREATE RULE r AS ON DELETE TO made DO INSTEAD NOTHING",
        "CREATE TRIGGER t BEFORE UPDATE ON made FOR EACH ROW "
        "EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    ],
)
def test_rollback_keeps_what_was_later_put_on_a_new_table(app, world, later):
    plan = app.plans.apply(tried(app, "CREATE TABLE made (a INT, b INT)").id)
    world.sql(later)
    with pytest.raises(ConflictError, match="later edits in it: its schema"):
        app.plans.rollback(plan.id)


@on(worlds.PostgreSql)
def test_trials_use_up_no_number_of_a_sequence_in_a_default(app, world):
    world.sql("CREATE SEQUENCE n; CREATE TABLE bills (a INT, no TEXT DEFAULT 'B' || nextval('n'))")
    app.plans.apply(tried(app, "INSERT INTO bills (a) VALUES (1)").id)
    assert world.sql("SELECT no, nextval('n') FROM bills") == [("B1", 2)]


@on(worlds.PostgreSql)
def test_a_role_that_cannot_hold_back_a_trigger_is_refused_if_that_writes(app, world, cluster):
    role = f"clerk_{uuid.uuid4().hex}"
    cluster.administer(f"CREATE ROLE {role}; GRANT {role} TO legate")
    world.sql(
        "CREATE TABLE seen (item INT); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN INSERT INTO seen SELECT NEW.id WHERE NEW.price = 0; RETURN NEW; END'; "
        "CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW EXECUTE FUNCTION note(); "
        f"GRANT ALL ON items, seen TO {role}"
    )
    lowered = f"{world.location}?options=-crole%3D{role}"
    app.resources.add("it", "postgresql", lowered, replace=True)
    plan = tried(app, "UPDATE items SET price = 0", "UPDATE items SET price = 3")
    assert "only the owner of items can hold back its triggers" in results(app, plan)[0]
    assert app.plans.rollback(app.plans.apply(plan.id).id).status == "rolled_back"


@on(worlds.Sqlite)
def test_a_programs_own_collation_an_rtree_and_a_pragma_that_would_be_forgotten(app, world):
    with closing(world.connect()) as program:
        program.create_collation("own", lambda a, b: 0)
        program.execute("CREATE TABLE names (name TEXT COLLATE own)")
    plan = tried(app, "PRAGMA foreign_keys = OFF;", "CREATE VIRTUAL TABLE r USING rtree(id, a, b)")
    assert "lasts one call" in results(app, plan)[0]
    assert "USING rtree" in app.plans.diff(plan.id)
    app.plans.rollback(app.plans.apply(plan.id).id)
    assert world.sql("SELECT name FROM sqlite_master") == [("items",), ("names",)]


@servers
def test_a_refused_word_is_harmless_in_a_literal_or_a_comment(app, world):
    text = "into outfile 'x' /*! setval(1)"
    literal = "'" + text.replace("'", "''") + "'"
    other = f'"{text}"' if world.type == "mysql" else f"$a${text}$a$"
    plan = tried(
        app,
        f"UPDATE items /* it's no setval(1) */ SET name = {literal} WHERE id = 1",
        f"UPDATE items SET name = {other} WHERE id = 2 -- nor load_file(1), setval(1)",
        "WITH w AS (SELECT 'delete' AS dumpfile) SELECT dumpfile FROM w",
    )
    assert results(app, plan)[2]["rows"] == [["delete"]]
    assert "WITH" not in app.plans.diff(plan.id)
    app.plans.apply(plan.id)
    assert [name for _, name, _ in world.state()] == [text, text, "café"]


@servers
def test_no_quote_hides_a_refused_word(app, world):
    statements = {
        "mysql": [
            r"SELECT 'a\'' INTO OUTFILE 'made.db'",
            r"SELECT 'a\' INTO OUTFILE 'made.db' -- '",
            "SELECT 1 # it's\nINTO OUTFILE /* ' */ \"made.db\"",
            "SELECT 1 AS `'` INTO DUMPFILE 'made.db'",
            "SELECT 1 /*! INTO OUTFILE 'made.db' */",
        ],
        "postgresql": [
            r"SELECT E'\'', setval('s', 1)",
            "SELECT $$'$$, 1 AS a$$, \"setval\"/**/('s', 1), 2 AS b$$",
            "SELECT /* /* */ ' */ setval('s', 1)",
            "SELECT query_to_xml('SELECT setval(''s'', 1)', true, true, '')",
            "CREATE FUNCTION f() RETURNS int8 LANGUAGE sql AS $$SELECT setval('s', 1)$$",
        ],
    }[world.type]
    refusals = results(app, tried(app, *statements))
    assert ["could not roll it back" in each for each in refusals] == [True] * 5, refusals


@on(worlds.MySql)
def test_history_and_sequences_are_not_for_a_plan_to_change(app, world):
    world.sql("ALTER TABLE items ADD SYSTEM VERSIONING")
    world.sql("CREATE SEQUENCE numbers START WITH 50")
    plan = tried(
        app,
        "DELETE HISTORY FROM items",
        "delete /* all */ history FROM items BEFORE SYSTEM_TIME now()",
        "INSERT INTO numbers VALUES (1, 1, 1000, 1, 1, 0, 0, 0)",
        "UPDATE items SET name = 'delete history' WHERE id = 1",
    )
    *of_history, of_sequence, update = results(app, plan)
    assert all("DELETE HISTORY is refused" in each for each in of_history)
    assert "numbers is a sequence" in of_sequence
    assert (update, world.sql("SELECT nextval(numbers)")) == ({"changed_rows": 1}, [(50,)])
