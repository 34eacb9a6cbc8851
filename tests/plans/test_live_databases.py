"""What was reviewed is what is applied, while an application goes on using the database."""

import os
import shutil
import signal
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest

from legate import ConflictError
from legate.plans.sandboxes.databases.connection import Connection
from legate.plans.sandboxes.databases.database import Database
from legate.plans.sandboxes.databases.mysql import MySqlConnection
from legate.plans.sandboxes.folders import Directory
from tests.kit import spawn
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, results, run_sql
from tests.plans.test_databases import every, servers, tried
from tests.postgres.cluster import Cluster

pytestmark = pytest.mark.slow

with_cascades = on(worlds.Sqlite, worlds.PostgreSql, worlds.MySql)
CHILD = "(id INT PRIMARY KEY, item INT, FOREIGN KEY (item) REFERENCES {} (id) ON DELETE CASCADE)"


def run(world, *statements):
    for statement in statements:
        world.sql(statement)


def there_and_back(app, world, plan, query="SELECT * FROM items ORDER BY id"):
    """Apply and roll back, and return what a query gave in between."""
    assert plan.changed, results(app, plan)
    before = world.sql(query)
    app.plans.apply(plan.id)
    applied = world.sql(query)
    app.plans.rollback(plan.id)
    assert world.sql(query) == before
    return applied


def as_clerk(app, world, *grants):
    """Register the resource under a MariaDB user that has only these grants."""
    user = f"c{uuid.uuid4().hex[:12]}"
    world.sql(f"CREATE USER {user}@'127.0.0.1'")
    run(world, *(f"GRANT {grant} TO {user}@'127.0.0.1'" for grant in grants))
    location = f"mysql://{user}@127.0.0.1:{world.port}/{world.database}"
    app.resources.add("it", "mysql", location, replace=True)
    return f"{user}@'127.0.0.1'"


@every
def test_others_changes_elsewhere_are_no_conflict_and_a_real_one_names_its_row(app, world):
    world.sql("CREATE TABLE visits (n INT)")
    plan = tried(app, "UPDATE items SET price = 0 WHERE id < 3")
    run(world, "INSERT INTO visits VALUES (1)", "UPDATE items SET name = 'jet' WHERE id = 2")
    with pytest.raises(ConflictError, match=r'conflicts with items \{"id": "?2"?\};'):
        app.plans.apply(plan.id)
    app.plans.rebase(plan.id)
    run(world, "INSERT INTO items VALUES (0, 'new', 4)", "DELETE FROM items WHERE id = 3")
    app.plans.apply(plan.id)
    world.sql("INSERT INTO visits VALUES (2)")
    assert world.state() == [(0, "new", 4), (1, "pen", 0), (2, "jet", 0)]
    app.plans.rollback(plan.id)
    assert world.state() == [(0, "new", 4), (1, "pen", -5), (2, "jet", 7)]
    assert world.sql("SELECT count(*) FROM visits") == [(2,)]


@every
def test_the_diff_has_every_row_and_only_its_changed_columns(app, world):
    world.sql("CREATE TABLE users (id INT PRIMARY KEY, mail TEXT, balance INT, pin TEXT)")
    rows = ", ".join(f"({n}, 'U{n}@X', 5, 'p1n')" for n in range(1, 3001))
    world.sql(f"INSERT INTO users VALUES {rows}")
    change = "mail = lower(mail), balance = CASE WHEN id > 2000 THEN 0 ELSE balance END"
    diff = app.plans.diff(tried(app, f"UPDATE users SET {change}").id).replace('"', "")
    assert diff.startswith("# users: 3,000 updated (mail: 3,000, balance: 1,000)\n")
    assert f"+UPDATE users SET {change};\n" in diff
    assert "-{id: 3000, mail: U3000@X, balance: 5}\n+{id: 3000, mail: u3000@x, balance: 0}" in diff
    assert (diff.count("\n+{"), "p1n" in diff) == (3000, False)


@every
def test_large_values_are_shown_by_size_and_kept_sealed(app, world, home):
    kind = {"mysql": "LONGTEXT"}.get(world.type, "TEXT")
    world.sql(f"CREATE TABLE docs (id INT PRIMARY KEY, name TEXT, body {kind})")
    run(world, *(f"INSERT INTO docs VALUES ({n}, 'a', '{'hush' * 75_000}')" for n in range(9)))
    plan = tried(app, "UPDATE docs SET name = 'b'", "DELETE FROM docs WHERE id = 0")
    assert len(diff := app.plans.diff(plan.id)) < 1000
    assert '"body": "<300,000 bytes, sha256 ' in diff
    app.plans.apply(plan.id)
    kept = (file for file in (home / "sandboxes").rglob("*") if file.is_file())
    assert not any(b"hushhush" in file.read_bytes() for file in kept)
    app.plans.rollback(plan.id)
    assert world.sql("SELECT sum(length(body)), max(name) FROM docs") == [(2_700_000, "a")]


@with_cascades
def test_no_cascade_reaches_a_row_that_came_after_the_review(app, world):
    run(world, f"CREATE TABLE sales {CHILD.format('items')}", "INSERT INTO sales VALUES (1, 3)")
    plan = tried(app, "DELETE FROM items WHERE id = 3")
    world.sql("INSERT INTO sales VALUES (2, 3)")
    with pytest.raises(ConflictError, match=r"conflicts with .*sales"):
        app.plans.apply(plan.id)
    assert "# sales: 2 deleted" in app.plans.diff(app.plans.rebase(plan.id).id)
    assert there_and_back(app, world, plan, "SELECT * FROM sales ORDER BY id") == []


@with_cascades
def test_a_new_key_and_a_swap_of_unique_values_are_applied_and_taken_back(app, world):
    run(
        world,
        "CREATE TABLE p (id INT PRIMARY KEY, code VARCHAR(5) UNIQUE)",
        "CREATE TABLE c (p INT, n INT, PRIMARY KEY (p, n), "
        "FOREIGN KEY (p) REFERENCES p (id) ON UPDATE CASCADE ON DELETE CASCADE)",
        "INSERT INTO p VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO c VALUES (1, 1), (1, 2), (2, 1)",
    )
    swap = (
        f"UPDATE p SET code = '{to}' WHERE id = {n}" for to, n in zip("xab", "121", strict=True)
    )
    plan = tried(app, *swap, "UPDATE p SET id = 9 WHERE id = 1")
    joined = "SELECT id, code, n FROM p JOIN c ON c.p = id ORDER BY id, n"
    assert there_and_back(app, world, plan, joined) == [(2, "a", 1), (9, "b", 1), (9, "b", 2)]


@every
def test_a_column_that_came_after_the_review_is_not_lost(app, world):
    plan = tried(app, "DELETE FROM items WHERE id = 3")
    run(world, "ALTER TABLE items ADD note TEXT", "UPDATE items SET note = 'kept'")
    with pytest.raises(ConflictError, match="conflicts with the columns of items"):
        app.plans.apply(plan.id)


@on(worlds.Sqlite, worlds.DuckDb, worlds.PostgreSql)
@pytest.mark.parametrize(
    ("made", "later"),
    [
        ("CREATE TABLE tags (a INT)", "INSERT INTO tags VALUES (1)"),
        ("ALTER TABLE items ADD stock INT DEFAULT 2", "UPDATE items SET stock = 3 WHERE id = 1"),
    ],
    ids=["table", "column"],
)
def test_rollback_drops_nothing_that_has_come_into_use(app, world, made, later):
    plan = tried(app, made)
    world.sql("INSERT INTO items VALUES (8, 'meanwhile', 1)")
    app.plans.apply(plan.id)
    world.sql(later)
    with pytest.raises(ConflictError, match=r"later edits in it: the (rows|values) of"):
        app.plans.rollback(plan.id)


@on(worlds.Sqlite, worlds.DuckDb, worlds.PostgreSql)
@pytest.mark.parametrize("statement", ["DROP TABLE items", "ALTER TABLE items DROP COLUMN name"])
def test_no_drop_takes_data_that_came_after_the_review(app, world, statement):
    plan = tried(app, statement)
    world.sql("INSERT INTO items VALUES (8, 'meanwhile', 1)")
    with pytest.raises(ConflictError, match=r"conflicts with the (rows|values) of .*items"):
        app.plans.apply(plan.id, ticked=[each.number for each in plan.done])
    plan = app.plans.rebase(plan.id)
    if world.type == "postgresql":
        assert app.plans.apply(plan.id, ticked=[1]).status == "applied"
    else:
        app.plans.rollback(app.plans.apply(plan.id).id)
    assert world.type == "postgresql" or len(world.state()[-1]) == 3


@on(worlds.Sqlite, worlds.DuckDb)
def test_renaming_keeps_the_applications_rows(app, world):
    plan = tried(app, "ALTER TABLE items RENAME price TO cost", "ALTER TABLE items RENAME TO goods")
    world.sql("INSERT INTO items VALUES (8, 'meanwhile', 1)")
    app.plans.apply(plan.id)
    assert world.sql("SELECT sum(cost) FROM goods") == [(4,)]
    app.plans.rollback(plan.id)
    assert world.sql("SELECT sum(price) FROM items") == [(4,)]


def deleted_by_command(app):
    script = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute(sys.argv[2]); c.commit()"
    )
    worlds.Directory().register(app, "code")
    line = f'python3 -c "{script}" "$LEGATE_RESOURCE_IT" "DELETE FROM items WHERE id = 2"'
    return executed(app, {"Run": [command(line)]}, "code", "it")


@on(worlds.Sqlite)
def test_what_a_command_did_to_the_copy_is_reviewed_and_rebased(app, world, confined):
    plan = deleted_by_command(app)
    world.edit()
    assert "a command or another tool" in app.plans.diff(app.plans.rebase(plan.id).id)
    assert there_and_back(app, world, plan) == [(1, "pen", -9), (3, "café", 1)]


@on(worlds.Sqlite)
def test_a_rebase_that_was_cut_off_is_finished_before_the_next(app, world, confined):
    def replace(path, target, real=Path.replace):
        if path.name == "new-base.db":
            raise KeyboardInterrupt
        return real(path, target)

    plan = deleted_by_command(app)
    world.edit()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(KeyboardInterrupt):
            app.plans.rebase(plan.id)
    world.sql("UPDATE items SET price = -5 WHERE id = 1")
    app.plans.rebase(plan.id)
    assert there_and_back(app, world, plan) == [(1, "pen", -5), (3, "café", 1)]


@on(worlds.Sqlite)
def test_a_full_text_index_stays_whole(app, world):
    run(
        world,
        "CREATE VIRTUAL TABLE found USING fts5(name)",
        "CREATE TRIGGER t AFTER INSERT ON items BEGIN INSERT INTO found VALUES (NEW.name); END",
    )
    plan = tried(app, "INSERT INTO items VALUES (7, 'red pen', 1)")
    assert there_and_back(app, world, plan, "SELECT * FROM found('red')") == [("red pen",)]
    world.sql("INSERT INTO found (found) VALUES ('integrity-check')")


@on(worlds.Sqlite)
def test_another_file_in_its_place_is_another_database(app, world):
    plan = app.plans.apply(tried(app, "DELETE FROM items WHERE id = 3").id)
    world.sql("VACUUM INTO 'other'")
    Path("other").replace(world.location)
    with pytest.raises(ConflictError, match="another database than the plan read"):
        app.plans.rollback(plan.id)


@on(worlds.DuckDb)
def test_a_row_goes_with_its_parent_and_every_type_comes_back(app, world):
    world.sql(
        "CREATE TABLE odd (item INT REFERENCES items (id), l VARCHAR[], s STRUCT(a TEXT), "
        "m MAP(TEXT, DOUBLE), b BLOB, t TIMESTAMPTZ, n TEXT COLLATE NOCASE); "
        "INSERT INTO odd VALUES "
        r"(3, ['a, ''b''', NULL, 'NULL'], {'a': '}'}, MAP {'k': 0.1}, '\x00\xff', now(), 'x')"
    )
    plan = tried(app, "DELETE FROM odd", "DELETE FROM items WHERE id = 3")
    assert there_and_back(app, world, plan, "SELECT odd::VARCHAR FROM odd") == []
    assert tried(app, "UPDATE odd SET n = 'X'").changed == ["it"]


@servers
def test_a_plan_is_pinned_to_the_database_that_it_read(app, world, request):
    os.environ["SHOP_URL"] = world.location.replace("://", "+driver://")
    app.resources.add("it", world.type, "ENV:SHOP_URL", replace=True)
    plan = app.plans.apply(tried(app, "DELETE FROM items WHERE id = 3").id)
    (other := type(world)(request)).sql("DELETE FROM items WHERE id = 3")
    os.environ["SHOP_URL"] = other.location
    with pytest.raises(ConflictError, match="another database than the plan read"):
        app.plans.rollback(plan.id)
    assert len(other.state()) == 2


@on(worlds.PostgreSql)
@pytest.mark.parametrize("url", ["oracle://ann:pw7@h/db", "postgresql://ann:pw7%zz@h/db?x"])
def test_no_error_quotes_the_password_of_a_location(app, world, url):
    os.environ["SHOP_URL"] = url
    app.resources.add("it", world.type, "ENV:SHOP_URL", replace=True)
    with pytest.raises(Exception, match="location") as raised:
        tried(app)
    assert "pw7" not in str(raised.value)


@servers
def test_inserts_keep_their_ids_while_the_application_inserts(app, world):
    world.sql("CREATE TABLE orders (id SERIAL PRIMARY KEY, n INT)")
    plan = tried(app, "INSERT INTO orders (n) VALUES (1)", "SELECT id FROM orders")
    [[told]] = results(app, plan)[1]["rows"]
    world.sql("INSERT INTO orders (n) VALUES (2)")
    found = there_and_back(app, world, plan, "SELECT id, n FROM orders ORDER BY n")
    assert (found[0], len(found)) == ((int(told), 1), 2)


@on(worlds.PostgreSql)
def test_a_new_tables_sequence_goes_on_after_its_rows(app, world):
    made = "CREATE TABLE t (id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n INT)"
    app.plans.apply(tried(app, made, *(f"INSERT INTO t (n) VALUES ({n})" for n in (1, 2))).id)
    assert world.sql("INSERT INTO t (n) VALUES (1) RETURNING id") == [(3,)]


@on(worlds.PostgreSql)
def test_archiving_loses_no_row_that_came_meanwhile(app, world):
    world.sql(
        "CREATE TABLE ev (n INT); CREATE TABLE archive (n INT); INSERT INTO ev VALUES (1), (1)"
    )
    copies = "CREATE TABLE copy AS TABLE ev", "INSERT INTO archive SELECT * FROM ev"
    plan = tried(app, *copies, "TRUNCATE ev", "DELETE FROM ev")
    unseen, _, truncated, _ = results(app, plan)
    assert ("WITH NO DATA" in unseen, "use DELETE" in truncated) == (True, True)
    world.sql("INSERT INTO ev VALUES (1), (2)")
    both = "SELECT 'ev', n FROM ev UNION ALL SELECT 'old', n FROM archive ORDER BY 1, 2"
    assert there_and_back(app, world, plan, both) == [("ev", 1), ("ev", 2), ("old", 1), ("old", 1)]


@on(worlds.PostgreSql)
def test_a_grant_goes_to_the_user_who_was_reviewed(app, world):
    world.sql(
        "CREATE TABLE users (id UUID PRIMARY KEY DEFAULT gen_random_uuid(), "
        "name TEXT, oncall BOOL);"
        "CREATE TABLE grants (who UUID, at TIMESTAMPTZ DEFAULT now());"
        "INSERT INTO users (name, oncall) VALUES ('ann', true), ('bob', false)"
    )
    plan = tried(app, "INSERT INTO grants (who) SELECT id FROM users WHERE oncall")
    world.sql("UPDATE users SET oncall = NOT oncall")
    granted = "SELECT name FROM grants JOIN users ON id = who"
    assert there_and_back(app, world, plan, granted) == [("ann",)]


@on(worlds.PostgreSql)
def test_all_that_a_drop_takes_with_it_is_shown_and_nothing_else_goes(app, world):
    world.sql(
        "CREATE VIEW v AS TABLE items; CREATE MATERIALIZED VIEW m AS TABLE v; "
        "CREATE FUNCTION f(v) RETURNS INT RETURN 1"
    )
    diff = app.plans.diff((plan := tried(app, "DROP VIEW v CASCADE")).id)
    assert ("\n-MATERIALIZED VIEW m " in diff, "\n-function f(v)" in diff) == (True, True)
    world.sql("CREATE VIEW later AS TABLE v")
    with pytest.raises(ConflictError, match="conflicts with its schema"):
        app.plans.apply(plan.id, ticked=[1])


@on(worlds.PostgreSql)
@pytest.mark.parametrize(
    ("hiding", "said"),
    [
        (
            "ALTER TABLE sales ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            "cannot read every row",
        ),
        ("ALTER TABLE sales OWNER TO admin", "sales, of which this role cannot read"),
        (
            "SET ROLE legate; SELECT lo_from_bytea(77, 'x'); "
            "CREATE FUNCTION unlink() RETURNS trigger "
            "LANGUAGE plpgsql AS 'BEGIN PERFORM lo_unlink(77); RETURN OLD; END'; "
            "CREATE TRIGGER t BEFORE DELETE ON sales FOR EACH ROW EXECUTE FUNCTION unlink()",
            "large objects",
        ),
    ],
    ids=["row security", "no grant", "large object"],
)
def test_a_cascade_into_what_cannot_be_seen_is_refused(app, world, cluster, hiding, said):
    run(world, f"CREATE TABLE sales {CHILD.format('items')}", "INSERT INTO sales VALUES (1, 3)")
    cluster.administer(hiding, world.location.rpartition("/")[2])
    plan = tried(app, "DELETE FROM items WHERE id = 3")
    assert (said in results(app, plan)[0], plan.changed) == (True, []), results(app, plan)


@on(worlds.PostgreSql)
def test_a_row_that_another_transaction_refers_to_is_followed(app, world):
    world.sql(f"CREATE TABLE sales {CHILD.format('items')}")
    with closing(world.connect()) as other, other.transaction():
        other.execute("INSERT INTO sales VALUES (1, 2)")
        plan = tried(app, "UPDATE items SET price = 0 WHERE id = 1")
        with closing(world.connect()) as holder, holder.transaction():
            holder.execute("LOCK TABLE items IN ROW EXCLUSIVE MODE")
            busy = tried(app, "ALTER TABLE items ADD n INT")
    assert "stays busy: canceling statement due to lock timeout" in results(app, busy)[0]
    assert there_and_back(app, world, plan)[0] == (1, "pen", 0)


@on(worlds.MySql)
def test_an_upsert_gives_each_row_its_own_value(app, world):
    run(
        world,
        "CREATE TABLE stock (id SERIAL PRIMARY KEY, sku CHAR(1) UNIQUE, qty INT)",
        "INSERT INTO stock (sku, qty) VALUES ('a', 1), ('b', 2), ('c', 3)",
    )
    values = "(sku, qty) VALUES ('a', 10), ('b', 20), ('c', 30)"
    plan = tried(app, f"INSERT INTO stock {values} ON DUPLICATE KEY UPDATE qty = qty + VALUES(qty)")
    found = there_and_back(app, world, plan, "SELECT qty FROM stock ORDER BY id")
    assert found == [(11,), (22,), (33,)]


@on(worlds.MySql)
@pytest.mark.parametrize("grants", [None, "ALL ON items", "ALL ON *", "REFERENCES ON *.*"])
def test_a_cascade_into_another_database_is_seen_refused_or_final(app, world, grants):
    sales = f"far{world.database}.sales"
    run(
        world,
        f"CREATE DATABASE far{world.database}",
        f"CREATE TABLE {sales} {CHILD.format(f'{world.database}.items')}",
        f"INSERT INTO {sales} VALUES (1, 3)",
    )
    if grants:
        as_clerk(app, world, "ALL ON items", grants)
    plan = tried(app, "DELETE FROM items WHERE id = 3")
    if not grants:
        assert there_and_back(app, world, plan, f"SELECT * FROM {sales}") == []
    elif grants.startswith("REFERENCES"):
        assert ("SELECT command denied" in results(app, plan)[0], plan.changed) == (True, [])
    else:
        with pytest.raises(ConflictError, match=r"own tick: 1 \(it: rows of tables that this role"):
            app.plans.apply(plan.id)
        assert not tried(app, "UPDATE items SET price = 0").done


@on(worlds.MySql)
def test_a_time_in_autumns_repeated_hour_comes_back(app, world):
    zone = 77
    run(  # Summer time, until 01:00 UTC on 25 October 2026.
        world,
        f"INSERT INTO mysql.time_zone VALUES ({zone}, 'N')",
        f"INSERT INTO mysql.time_zone_name VALUES ('{world.database}', {zone})",
        "INSERT INTO mysql.time_zone_transition_type (time_zone_id, transition_type_id, `offset`, "
        f"is_dst) VALUES ({zone}, 0, 7200, 1), ({zone}, 1, 3600, 0)",
        f"INSERT INTO mysql.time_zone_transition VALUES ({zone}, 1, 0), ({zone}, 1792890000, 1)",
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP)",
        "INSERT INTO t VALUES (1, from_unixtime(1792888200)), (2, from_unixtime(1792891800))",
        f"SET GLOBAL time_zone = '{world.database}'",
    )
    try:
        assert len(world.sql("SELECT DISTINCT concat(at) FROM t")) == 1
        plan = tried(app, "DELETE FROM t")
        assert there_and_back(app, world, plan, "SELECT unix_timestamp(at) FROM t") == []
    finally:
        world.sql("SET GLOBAL time_zone = SYSTEM")


@on(worlds.MySql)
def test_no_function_or_trigger_writes_to_a_table_without_transactions(app, world):
    run(
        world,
        "CREATE TABLE plain (n INT) ENGINE = MyISAM",
        "CREATE FUNCTION f() RETURNS INT BEGIN INSERT INTO plain VALUES (1); RETURN 1; END",
        "CREATE TRIGGER t BEFORE DELETE ON items FOR EACH ROW SET @x = f()",
    )
    writes = "UPDATE items SET price = f()", "DELETE FROM items"
    refused = results(app, tried(app, "SELECT f()", read_only=True))
    refused += results(app, tried(app, *writes))
    world.sql("DROP TRIGGER t")
    refused += results(app, tried(app, "DELETE FROM items", "SELECT f()"))[1:]
    assert ([type(each) for each in refused], world.sql("SELECT * FROM plain")) == ([str] * 4, [])


@on(worlds.MySql)
def test_what_triggers_do_is_applied_once_and_as_it_was_reviewed(app, world):
    run(
        world,
        "CREATE TABLE audit (id SERIAL PRIMARY KEY, item INT, at DATETIME(6) DEFAULT now(6))",
        "CREATE TRIGGER t BEFORE INSERT ON items FOR EACH ROW "
        "INSERT INTO audit (item) VALUES (NEW.id)",
        "CREATE TRIGGER u BEFORE UPDATE ON items FOR EACH ROW SET NEW.price = OLD.price + 1",
    )
    plan = tried(app, "INSERT INTO items VALUES (7, 'new', 1)")
    world.sql("INSERT INTO items VALUES (8, 'theirs', 1)")
    found = there_and_back(app, world, plan, "SELECT id, item, concat(at) FROM audit ORDER BY item")
    assert [row[1] for row in found] == [7, 8]
    assert f'"{found[0][0]}", "item": "7", "at": "{found[0][2]}"' in app.plans.diff(plan.id)
    (final,) = tried(app, "UPDATE items SET name = 'x' WHERE id = 1").done
    assert "a rollback could not restore items" in final.text


@on(worlds.MySql)
@pytest.mark.parametrize(
    "grants",
    [
        ["SELECT, UPDATE ON items"],
        ["SELECT, UPDATE (price) ON items", "TRIGGER ON audit"],
        ["SELECT, UPDATE ON *", "TRIGGER ON `shop%`.*"],  # The server uses the nearer one alone.
    ],
)
def test_a_trigger_that_the_role_cannot_see_is_never_run(app, world, grants):
    run(
        world,
        "CREATE TABLE audit (n INT) ENGINE = MyISAM",
        "CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW INSERT INTO audit VALUES (1)",
    )
    as_clerk(app, world, *grants)
    plan = tried(app, "UPDATE items SET price = 0")
    assert f"needs GRANT TRIGGER ON `{world.database}`.`items`" in results(app, plan)[0]
    assert (plan.changed, world.sql("SELECT * FROM audit")) == ([], [])


@on(worlds.MySql)
@pytest.mark.parametrize(
    "grant", ["TRIGGER ON items", "TRIGGER ON `sho_%`.*", "TRIGGER ON *.*", ""]
)
def test_a_role_needs_trigger_on_the_tables_that_it_writes_and_no_others(app, world, grant):
    run(world, "CREATE TABLE rates (n INT)", "INSERT INTO rates VALUES (2)")
    user = as_clerk(app, world, "SELECT, UPDATE ON items", "SELECT ON rates")
    statement, role = "UPDATE items SET price = (SELECT n FROM rates)", f"r{world.database}"
    assert "needs GRANT TRIGGER" in results(app, tried(app, statement))[0]
    if grant:
        world.sql(f"GRANT {grant} TO {user}")
    else:
        run(world, f"CREATE ROLE {role}", f"GRANT TRIGGER ON items TO {role}")
        run(world, f"GRANT {role} TO {user}", f"SET DEFAULT ROLE {role} FOR {user}")
    assert there_and_back(app, world, tried(app, statement))[0] == (1, "pen", 2)


@on(worlds.MySql)
def test_a_trigger_grant_that_is_revoked_after_the_review_stops_the_apply(app, world):
    user = as_clerk(app, world, "ALL ON items")
    plan, before = tried(app, "UPDATE items SET price = 0"), world.state()
    world.sql(f"REVOKE TRIGGER ON items FROM {user}")
    with pytest.raises(ConflictError, match=r"needs GRANT TRIGGER .* Nothing was changed"):
        app.plans.apply(plan.id)
    assert world.state() == before


@on(worlds.MySql)
def test_a_trigger_that_may_write_to_a_hidden_table_is_final(app, world):
    run(
        world,
        "CREATE TABLE audit (n INT)",
        "CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW INSERT INTO audit VALUES (1)",
    )
    as_clerk(app, world, "ALL ON items")
    (final,) = tried(app, "UPDATE items SET price = 0").done
    assert "its triggers may write to tables that this role cannot see" in final.text


STOCK = "CREATE TABLE stock (id INT PRIMARY KEY, n INT)", "INSERT INTO stock VALUES (1, 10)"
WRITER = "SELECT, INSERT, UPDATE, DELETE, TRIGGER ON *", "REFERENCES ON *.*"


@on(worlds.MySql)
@pytest.mark.parametrize(
    "body",
    ["CALL take", "CALL {}.`take`()", "SET @n = abs(taken /* one */ ())", "SET @n = {}.taken()"],
)
def test_a_routine_that_the_role_cannot_see_is_never_run(app, world, body):
    run(
        world,
        *STOCK,
        "CREATE PROCEDURE take() UPDATE stock SET n = n - 1",
        "CREATE FUNCTION taken() RETURNS INT BEGIN CALL take(); RETURN 1; END",
        f"CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW {body.format(world.database)}",
    )
    user, statement = as_clerk(app, world, *WRITER), "UPDATE items SET price = 0 WHERE id = 1"
    assert "needs GRANT SELECT ON mysql.proc" in results(app, tried(app, statement))[0]
    world.sql(f"GRANT SELECT ON mysql.proc TO {user}")
    assert there_and_back(app, world, tried(app, statement), "SELECT n FROM stock") == [(9,)]


@on(worlds.MySql)
def test_a_trigger_that_calls_only_the_servers_functions_needs_no_more_rights(app, world):
    run(
        world,
        *STOCK,
        """CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW BEGIN
            DECLARE seen DATETIME(6) DEFAULT now(6); DECLARE cost DECIMAL(9, 2); -- call ann (sales)
            IF (NEW.id IN (1, 2)) AND NOT (NEW.name <=> 'it''s a call me(now)') THEN
                INSERT IGNORE INTO stock (id, n) VALUES (2, length(concat(NEW.name, uuid())));
                SET cost = (SELECT count(*) + sum(CAST(n AS CHAR(9))) FROM stock WHERE (id > 0));
            END IF;
        END""",
    )
    as_clerk(app, world, *WRITER)
    plan = tried(app, "UPDATE items SET price = 0 WHERE id = 1")
    assert there_and_back(app, world, plan, "SELECT n FROM stock") == [(10,), (39,)]


@on(worlds.MySql)
@pytest.mark.parametrize("body", ["UPDATE stock SET n = n - 1", "CALL take()", "SET @n = take()"])
def test_a_table_a_function_and_a_procedure_may_share_a_name(app, world, body):
    writes = {w: "UPDATE stock SET n = n - 1;" * body.startswith(w) for w in ("CALL", "SET")}
    run(
        world,
        *STOCK,
        "CREATE FUNCTION stock() RETURNS INT RETURN 1",
        f"CREATE PROCEDURE take() BEGIN {writes['CALL']} END",
        f"CREATE FUNCTION take() RETURNS INT BEGIN {writes['SET']} RETURN 1; END",
        f"CREATE TRIGGER t AFTER UPDATE ON items FOR EACH ROW {body}",
    )
    plan = tried(app, "UPDATE items SET price = 0 WHERE id = 1")
    assert "# stock: 1 updated" in app.plans.diff(plan.id)
    assert there_and_back(app, world, plan, "SELECT n FROM stock") == [(9,)]


@on(worlds.MySql)
def test_a_childs_trigger_never_reaches_a_table_without_transactions(app, world):
    run(
        world,
        "CREATE TABLE search (id INT PRIMARY KEY) ENGINE = MyISAM",
        f"CREATE TABLE notes {CHILD.format('items')}",
        "INSERT INTO search VALUES (1)",
        "INSERT INTO notes VALUES (1, 1)",
        "CREATE TRIGGER t AFTER DELETE ON notes FOR EACH ROW DELETE FROM search WHERE id = OLD.id",
    )
    plan = tried(app, "DELETE FROM items WHERE id = 1")
    assert "search has no transactions" in results(app, plan)[0]
    assert (plan.changed, world.sql("SELECT * FROM search")) == ([], [(1,)])


KILLED = """
import os, signal, legate
from legate.plans.sandboxes.databases import connection, duckdb
kind = duckdb._Replacing if {type!r} == "duckdb" else connection.Connection
def commit(self, real=kind.commit):
    if {committed}:
        real(self)
    os.kill(os.getpid(), signal.SIGKILL)
kind.commit = commit
legate.Legate().plans.apply("last")
"""


@every
@pytest.mark.parametrize("committed", [False, True])
def test_recovery_never_guesses_whether_a_commit_went_through(app, world, committed):
    plan = tried(app, "UPDATE items SET price = 0")
    assert spawn(KILLED.format(type=world.type, committed=committed)).wait() == -signal.SIGKILL
    world.sql(f"UPDATE items SET price = {44 if committed else 0} WHERE id = 1")
    app.plans.recover()
    plan, prices = app.plans.get(plan.id), [row[2] for row in world.state()]
    assert (plan.status, prices) == (
        ("applied", [44, 0, 0]) if committed else ("review", [0, 7, 1])
    )
    if not committed:
        assert ("may or may not" in plan.error) == (world.type == "mysql")
    assert world.type != "sqlite" or world.sql("SELECT name FROM sqlite_master") == [("items",)]


@on(worlds.MySql)
def test_a_key_in_another_case_keeps_its_children(app, world):
    run(
        world,
        "CREATE TABLE users (mail VARCHAR(9) PRIMARY KEY, n INT, at TIMESTAMP(6) "
        "DEFAULT now(6) ON UPDATE now(6))",
        "CREATE TABLE logins (mail VARCHAR(9), FOREIGN KEY (mail) REFERENCES users (mail) "
        "ON UPDATE CASCADE ON DELETE CASCADE)",
        "INSERT INTO users (mail, n) VALUES ('Ann', 1)",
        "INSERT INTO logins VALUES ('Ann'), ('Ann')",
    )
    logins, lower = "SELECT * FROM logins", "UPDATE users SET mail = lower(mail)"
    assert there_and_back(app, world, tried(app, lower), logins) == [("ann",), ("ann",)]
    assert "refused" in results(app, tried(app, f"{lower}, n = 2"))[0]
    assert tried(app, "REPLACE INTO users (mail, n) VALUES ('ann', 2)").done[0].final


@on(worlds.MySql)
def test_a_table_with_a_column_that_the_role_cannot_read_is_refused(app, world):
    as_clerk(app, world, "TRIGGER ON items", "SELECT (id, name), DELETE ON items")
    assert "denied" in results(app, tried(app, "DELETE FROM items WHERE id = 3"))[0]


@on(worlds.PostgreSql)
def test_no_statement_on_the_schema_changes_rows_unseen(app, world):
    world.sql(
        "CREATE FUNCTION f() RETURNS INT LANGUAGE sql AS 'DELETE FROM items; SELECT 1'; "
        "CREATE TABLE t (a INT); INSERT INTO t VALUES (1)"
    )
    plan = tried(
        app,
        "CREATE TABLE gone AS WITH d AS (DELETE FROM items WHERE false RETURNING *) TABLE d",
        "ALTER TABLE t ADD b INT DEFAULT f()",
        "ALTER TYPE address DROP ATTRIBUTE street",
    )
    assert ([each[:15] for each in results(app, plan)], plan.changed) == (
        ["that is refused"] * 3,
        [],
    )
    hidden = "ALTER TABLE items ADD n INT, -- and\n ALTER price TYPE INT USING price / 10"
    plan = tried(app, hidden)
    assert plan.done[0].final
    world.edit()
    with pytest.raises(ConflictError, match=r"the values of items\.price"):
        app.plans.apply(plan.id, ticked=[1])


@on(worlds.PostgreSql)
def test_no_function_truncates_a_table_from_a_statement_on_the_schema(app, world):
    world.sql(
        "CREATE FUNCTION f() RETURNS INT LANGUAGE sql AS 'TRUNCATE items; SELECT 1'; "
        "CREATE TABLE t (a INT, b INT) PARTITION BY LIST (a); "
        "CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 2)"
    )
    plan = tried(
        app,
        "CREATE TEMP TABLE done AS SELECT f()",
        "CREATE MATERIALIZED VIEW done AS SELECT f()",
        "ALTER TABLE t ADD c INT DEFAULT f()",
        "ALTER TABLE t ALTER b TYPE BIGINT",
    )
    refused = ["rows of items that are not in the diff" in each for each in results(app, plan)]
    assert refused == [True, True, True, False]
    app.plans.apply(plan.id, ticked=[1])
    assert len(world.state()) == 3


@on(worlds.PostgreSql)
@pytest.mark.parametrize(
    ("table", "then"),
    [("part", ""), ("heir", ""), ("note", ""), ("note", "INSERT INTO note VALUES (3);")],
    ids=["partition", "child", "named", "refilled"],
)
def test_no_function_truncates_a_table_that_an_alter_might_rewrite(app, world, table, then):
    world.sql(
        "CREATE TABLE t (a INT) PARTITION BY LIST (a); CREATE TABLE part PARTITION OF t DEFAULT; "
        "CREATE TABLE note (a INT); CREATE TABLE heir () INHERITS (note); "
        f"CREATE FUNCTION f() RETURNS INT LANGUAGE sql AS 'TRUNCATE ONLY {table}; {then} SELECT 1'"
    )
    plan = tried(
        app, f"INSERT INTO {table} VALUES (1)", "ALTER TABLE items ADD note INT DEFAULT f()"
    )
    assert f"rows of {table} that are not in the diff" in results(app, plan)[1]


@on(worlds.PostgreSql)
def test_an_alter_may_leave_a_table_empty_only_if_it_finds_it_so(app, world):
    world.sql(
        "CREATE TABLE note (a INT); "
        "CREATE FUNCTION f() RETURNS INT LANGUAGE sql AS 'TRUNCATE note; SELECT 1'"
    )
    plan = tried(app, "ALTER TABLE items ADD note INT DEFAULT f()")
    world.sql("INSERT INTO note VALUES (1)")
    with pytest.raises(ConflictError, match="rows of note that are not in the diff"):
        app.plans.apply(plan.id, ticked=[1])
    plan = tried(app, "DELETE FROM note", "ALTER TABLE note ALTER a TYPE BIGINT")
    app.plans.apply(plan.id, ticked=[1])
    assert world.sql("SELECT count(*), pg_typeof(max(a))::text FROM note") == [(0, "bigint")]


@on(worlds.PostgreSql)
def test_a_new_type_that_kept_every_value_must_keep_later_ones_too(app, world):
    world.sql("CREATE TABLE t (n NUMERIC); INSERT INTO t VALUES (1)")
    plan = tried(app, "ALTER TABLE t ALTER n TYPE INT")
    world.sql("INSERT INTO t VALUES (2.5)")
    with pytest.raises(ConflictError, match=r"the values of t\.n"):
        app.plans.apply(plan.id, ticked=[1])
    world.sql("UPDATE t SET n = 2")
    assert app.plans.apply(plan.id, ticked=[1]).status == "applied"


@on(worlds.PostgreSql)
def test_a_change_that_could_never_be_applied_says_so_before_the_review(app, world):
    added = "ALTER TABLE items ADD at TIMESTAMP DEFAULT now()"
    with pytest.raises(ConflictError, match="differ in each transaction"):
        tried(app, added, "UPDATE items SET price = 0")


@on(worlds.Sqlite)
def test_a_table_that_comes_back_reuses_no_id_and_a_view_keeps_its_trigger(app, world):
    view = "CREATE VIEW v AS SELECT {}"
    trigger = "CREATE TRIGGER g INSTEAD OF DELETE ON v BEGIN SELECT 1; END"
    run(world, "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT)", view.format(1), trigger)
    run(world, "INSERT INTO t VALUES (1), (3)", "DELETE FROM t WHERE id = 3")
    plan = tried(app, "DROP TABLE t", "DROP VIEW v", view.format(2), trigger)
    assert there_and_back(app, world, plan, "SELECT * FROM v") == [(2,)]
    assert world.sql("INSERT INTO t VALUES (NULL) RETURNING id") == [(4,)]


@on(worlds.DuckDb)
def test_what_text_cannot_hold_is_final_and_a_sequence_in_use_is_not_dropped(app, world):
    world.sql(
        "CREATE TABLE t (u UNION(n INT, s TEXT)); INSERT INTO t VALUES (1); CREATE SEQUENCE s"
    )
    assert "whose type has no exact text" in tried(app, "DELETE FROM t").done[0].text
    plan = tried(app, "DROP SEQUENCE s")
    world.sql("SELECT nextval('s')")
    with pytest.raises(ConflictError, match="conflicts with the sequence"):
        app.plans.apply(plan.id)


@on(worlds.MySql)
def test_like_changes_of_two_rows_do_not_cancel_in_a_checksum(app, world):
    run(
        world,
        "CREATE TABLE o (id INT PRIMARY KEY, c INT)",
        "INSERT INTO o SELECT seq, 1 FROM seq_1_to_30000",
    )
    in_one_bucket = "crc32(crc32(id)) MOD 16384 < 600"
    [(count,)] = world.sql(f"SELECT count(*) FROM o WHERE {in_one_bucket}")
    plan = tried(app, f"UPDATE o SET c = 7 WHERE {in_one_bucket}")
    assert app.plans.diff(plan.id).startswith(f"# o: {count:,} updated")


@on(worlds.MySql)
def test_a_trigger_deletes_no_row_that_comes_during_the_apply(app, world, monkeypatch):
    run(
        world,
        "CREATE TABLE notes (id INT PRIMARY KEY, item INT)",
        "INSERT INTO notes VALUES (1, 3)",
        "CREATE TRIGGER t AFTER DELETE ON items FOR EACH ROW DELETE FROM notes WHERE item = OLD.id",
    )
    plan, applies = tried(app, "DELETE FROM items WHERE id = 3"), []

    def check_children(self, *given, real=MySqlConnection._check_children):
        if self not in applies and (applies.append(self) or len(applies) == 2):  # Past the dry run.
            self.run("SELECT count(*) FROM notes")
            world.sql("INSERT INTO notes VALUES (2, 3)")
        real(self, *given)

    monkeypatch.setattr(MySqlConnection, "_check_children", check_children)
    with pytest.raises(ConflictError, match="rows of notes that are not in the diff"):
        app.plans.apply(plan.id)
    assert world.sql("SELECT id FROM notes") == [(1,), (2,)]


@with_cascades
def test_two_plans_cannot_each_delete_one_of_two_identical_rows(app, world):
    run(world, "CREATE TABLE t (a INT, b TEXT)", "INSERT INTO t VALUES (1, NULL), (1, NULL)")
    place = "rowid" if world.type == "sqlite" else "ctid"
    spare = f"DELETE FROM t WHERE {place} > (SELECT min({place}) FROM t)"
    spare = "DELETE FROM t LIMIT 1" if world.type == "mysql" else spare
    first, second = tried(app, spare), tried(app, spare)
    app.plans.apply(first.id)
    with pytest.raises(ConflictError, match=r"conflicts with .*\bt\b"):
        app.plans.apply(second.id)
    assert world.sql("SELECT * FROM t") == [(1, None)]
    app.plans.rollback(first.id)
    world.sql("INSERT INTO t VALUES (1, NULL)")
    assert there_and_back(app, world, second, "SELECT * FROM t") == [(1, None)] * 2


@on(worlds.PostgreSql)
def test_anothers_trigger_on_a_table_without_a_key_is_refused_or_final(app, world, cluster):
    cluster.administer(
        "CREATE TABLE t (tag TEXT, at DATE); INSERT INTO t VALUES ('a', '2020-01-01'); "
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = now(); "
        "RETURN NEW; END'; CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW "
        "EXECUTE FUNCTION f(); GRANT ALL ON t TO legate",
        world.location.rpartition("/")[2],
    )
    plan = tried(app, "UPDATE t SET tag = 'b'", "DELETE FROM t")
    assert ("only the owner of t" in results(app, plan)[0], plan.done[0].final) == (True, True)


@on(worlds.PostgreSql)
def test_a_value_that_moves_to_another_row_stops_the_drop_of_its_column(app, world):
    renamed = "UPDATE items SET name = 'x'", "ALTER TABLE items RENAME TO goods"
    assert [type(each) for each in results(app, tried(app, *renamed))] == [dict, dict]
    plan = tried(app, "ALTER TABLE items DROP price")
    world.sql("UPDATE items SET price = 2 - price WHERE id < 3")
    with pytest.raises(ConflictError, match=r"the values of items\.price"):
        app.plans.apply(plan.id, ticked=[1])


@on(worlds.MySql)
@pytest.mark.parametrize(
    ("statement", "committed", "then"),
    [
        ("DELETE FROM items WHERE id = 3", False, "UPDATE items SET price = 2"),
        ("INSERT INTO items VALUES (4, 'job', 1)", True, "DELETE FROM items WHERE id = 4"),
        (
            "INSERT INTO items SELECT seq, 'job', 1 FROM seq_4_to_9",
            False,
            "UPDATE items SET id = 4, name = 'job' WHERE id = 3",
        ),
    ],
    ids=["delete", "insert", "one of many"],
)
def test_a_row_that_is_gone_proves_no_commit(app, world, statement, committed, then):
    plan = tried(app, statement)
    assert spawn(KILLED.format(type="mysql", committed=committed)).wait() == -signal.SIGKILL
    world.sql(then)
    app.plans.recover()
    plan = app.plans.get(plan.id)
    assert (plan.status, "may or may not" in plan.error, len(world.state())) == ("review", True, 3)


@on(worlds.Sqlite)
@pytest.mark.parametrize("mishap", ["kill", "edit"])
def test_an_undo_that_is_interrupted_or_refused_claims_nothing_false(
    app, world, monkeypatch, mishap
):
    folder, before = worlds.Directory().register(app, "zz"), world.state()
    raising = {"Raise": [run_sql("UPDATE items SET price = price + 1")]}
    plan = executed(
        app, (raising if mishap == "edit" else world.script) | folder.script, "it", "zz"
    )

    def fail(self, token, *, dry_run):
        if not dry_run:
            world.edit() if mishap == "edit" else None
            raise ConflictError("it is in use")

    def die(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Directory, "apply", fail)
        if mishap == "kill":
            patch.setattr(Database, "_start_afresh", die)
        with pytest.raises(KeyboardInterrupt if mishap == "kill" else ConflictError):
            app.plans.apply(plan.id)
    app.plans.recover()
    if mishap == "edit":
        plan = app.plans.get(plan.id)
        assert (plan.status, "the change of it may stay" in plan.error) == ("review", True)
        for _ in range(2):
            with pytest.raises(ConflictError, match="reject the plan or rebase it"):
                app.plans.apply(app.plans.execute(plan.id).id)
        folder.edit()
        for step, said in ((app.plans.rebase, "conflict"), (app.plans.apply, "makes a new diff")):
            with pytest.raises(ConflictError, match=said):
                step(plan.id)
    else:
        assert (world.is_mended(), folder.is_mended()) == (True, True)
        app.plans.rollback(plan.id)
        assert world.state() == before


@on(worlds.PostgreSql)
def test_a_conversion_is_guarded_in_every_partition_and_in_its_sources(app, world):
    world.sql(
        "CREATE TABLE t (k INT, v NUMERIC, w NUMERIC) PARTITION BY LIST (k); "
        "CREATE TABLE given PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1.5, 1), (2, 1, 1)"
    )
    plan = tried(app, "DELETE FROM t WHERE k = 2", "ALTER TABLE t ALTER v TYPE NUMERIC USING v + w")
    assert "# given (before statement 2): 1 deleted" in app.plans.diff(plan.id)
    world.sql("CREATE TABLE later PARTITION OF t FOR VALUES IN (9)")
    with pytest.raises(ConflictError, match="the partitions of given"):
        app.plans.apply(plan.id, ticked=[1])
    world.sql("DROP TABLE later; UPDATE t SET w = NULL WHERE k = 1")
    with pytest.raises(ConflictError, match=r"the values of given\."):
        app.plans.apply(plan.id, ticked=[1])


@on(worlds.Sqlite)
def test_a_child_in_another_case_keeps_its_parent(app, world):
    run(world, "CREATE TABLE p (k TEXT COLLATE NOCASE PRIMARY KEY)", "INSERT INTO p VALUES ('a')")
    world.sql("CREATE TABLE c (k TEXT REFERENCES p)")
    plan = tried(app, "DELETE FROM p")
    world.sql("INSERT INTO c VALUES ('A')")
    with pytest.raises(ConflictError, match="would lose its parent"):
        app.plans.apply(plan.id)


@on(worlds.MySql)
def test_rows_that_a_worker_has_consumed_do_not_pass_for_the_plans_delete(app, world):
    world.sql("INSERT INTO items SELECT seq, 'job', 0 FROM seq_4_to_200")
    plan = tried(app, "DELETE FROM items")
    assert spawn(KILLED.format(type="mysql", committed=False)).wait() == -signal.SIGKILL
    world.sql("DELETE FROM items WHERE id < 150")
    app.plans.recover()
    assert (app.plans.get(plan.id).status, len(world.state())) == ("review", 51)


@on(worlds.DuckDb)
def test_a_file_that_another_program_replaced_does_not_pass_for_the_commit(app, world):
    plan = tried(app, "DELETE FROM items")
    assert spawn(KILLED.format(type="duckdb", committed=False)).wait() == -signal.SIGKILL
    Path(shutil.copy(world.location, "compacted")).replace(world.location)
    app.plans.recover()
    assert (app.plans.get(plan.id).status, world.state()) == ("applied", [])
    assert not list(Path().glob(".*.legate"))


@on(worlds.MySql)
@pytest.mark.parametrize("verb", ["apply", "rollback"])
def test_a_commit_that_is_not_known_is_neither_denied_nor_made_again(app, world, verb):
    run(world, "CREATE TABLE t (n INT)", "INSERT INTO t VALUES (1), (2), (3)")
    plan = tried(app, "DELETE FROM t")
    if verb == "rollback":
        app.plans.apply(plan.id)
    killed = KILLED.format(type="mysql", committed=True).replace(".apply(", f".{verb}(")
    assert spawn(killed).wait() == -signal.SIGKILL
    world.sql("INSERT INTO t VALUES (1)" if verb == "apply" else "UPDATE t SET n = 9 WHERE n < 3")
    rows = world.sql("SELECT * FROM t")
    with pytest.raises(ConflictError, match="may or may not have gone through"):
        getattr(app.plans, verb)(plan.id)
    assert app.plans.get(plan.id).error.count("may or may not") == 1
    assert world.sql("SELECT * FROM t") == rows


@on(worlds.MySql)
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
@pytest.mark.parametrize(
    ("charset", "odd", "twin"),  # Each pair is the same in Unicode.
    [("cp1250", "C381", "C33F"), ("cp932", "8790", "81E0"), ("ascii", "E9", "3F")],
)
def test_bytes_that_unicode_cannot_hold_are_carried_exactly(app, world, charset, odd, twin, key):
    text = f"VARCHAR(9) CHARACTER SET {charset} COLLATE {charset}_bin"
    run(
        world,
        f"CREATE TABLE t (k {text} {key}, v {text}, n INT)",
        f"INSERT INTO t VALUES (X'{twin}', X'{twin}', 1), (X'{odd}', X'{odd}', 1)",
        f"INSERT INTO t VALUES ('a', X'{odd}', 2), ('b', X'{twin}', 3), ('c', NULL, 4)",
    )
    plan = tried(
        app,
        f"DELETE FROM t WHERE hex(k) = '{odd}'",
        f"UPDATE t SET v = X'{twin}' WHERE n = 2",
        f"UPDATE t SET v = X'{odd}' WHERE n > 2",
    )
    assert f'"v": "\\\\x{odd.lower()}"' in app.plans.diff(plan.id)
    found = there_and_back(app, world, plan, "SELECT hex(k), hex(v) FROM t ORDER BY n, 1")
    assert found == [(twin, twin), ("61", twin), ("62", odd), ("63", odd)]


@on(worlds.PostgreSql)
def test_a_column_that_takes_an_old_name_is_not_shown_as_the_old_one(app, world):
    plan = tried(
        app,
        "UPDATE items SET price = 0 WHERE id = 2",
        "ALTER TABLE items RENAME price TO cost",
        "ALTER TABLE items ADD price INT",
        "UPDATE items SET price = 7 WHERE id = 2",
    )
    diff = app.plans.diff(plan.id).replace('"', "")
    assert diff.startswith(
        "# items (before statement 2): 1 updated (price: 1)\n# items: 1 updated (price: 1)\n"
    )
    assert "-{id: 2, price: 7}\n+{id: 2, price: 0}\n" in diff
    assert "-{id: 2, price: null}\n+{id: 2, price: 7}\n" in diff
    assert "statement 2\n-COLUMN items.price integer\n+COLUMN items.cost integer\n" in diff
    assert "statement 3\n+COLUMN items.price integer\n" in diff
    app.plans.apply(plan.id, ticked=[1])
    assert world.state()[1] == (2, "ink", 0, 7)


@on(worlds.PostgreSql)
def test_rows_are_shown_by_the_key_that_they_had_at_the_time(app, world):
    run(world, "CREATE TABLE t (a INT, b INT NOT NULL)", "INSERT INTO t VALUES (1, 10), (2, 20)")
    plan = tried(
        app,
        "UPDATE t SET b = 11 WHERE a = 1",
        "ALTER TABLE t ADD PRIMARY KEY (b)",
        "UPDATE t SET a = 5 WHERE b = 11",
    )
    diff = app.plans.diff(plan.id).replace('"', "")
    assert diff.startswith("# t (before statement 2): 1 updated (b: 1)\n# t: 1 updated (a: 1)\n")
    assert "-{a: 1, b: 10}\n+{a: 1, b: 11}\n" in diff
    assert "-{b: 11, a: 1}\n+{b: 11, a: 5}\n" in diff
    assert there_and_back(app, world, plan, "SELECT * FROM t ORDER BY b") == [(5, 11), (2, 20)]


@on(worlds.PostgreSql)
@pytest.mark.parametrize("writes", [0, 40])
@pytest.mark.parametrize("verb", ["apply", "rollback"])
def test_a_transaction_that_the_server_lost_does_not_pass_for_committed(
    app, world, monkeypatch, verb, writes
):
    with Cluster(durable=False) as own:
        world.location = own.new_database()
        run(world, "CREATE TABLE t (n INT)", "CREATE TABLE visits (n INT)")
        app.resources.add("it", "postgresql", world.location, replace=True)
        plan = tried(app, "INSERT INTO t VALUES (1)")
        if verb == "rollback":
            app.plans.apply(plan.id)
        commit = Connection.commit
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "commit", lambda it: (own.stop("immediate"), commit(it)))
            with pytest.raises(ConflictError):
                getattr(app.plans, verb)(plan.id)
        own.start()
        run(world, *["INSERT INTO visits VALUES (1)"] * writes)
        app.plans.recover()
        if verb == "rollback":
            with suppress(ConflictError):
                app.plans.rollback(plan.id)
        plan = app.plans.get(plan.id)
        assert (plan.status == "applied") == bool(world.sql("SELECT * FROM t"))
        assert writes or plan.status == {"apply": "applied", "rollback": "rolled_back"}[verb]


@on(worlds.DuckDb)
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_value_that_would_come_back_changed_is_final(app, world, key):
    world.sql(f"CREATE TABLE t (n INT {key}, docs JSON[])")
    world.sql("INSERT INTO t VALUES (1, ['0.12345678901234567890123'::JSON]), (2, ['[1]'::JSON])")
    (final,) = tried(app, "DELETE FROM t WHERE n = 1").done
    assert final.final
    assert "a rollback could not restore" in final.text
    plan = tried(app, "DELETE FROM t WHERE n = 2")
    assert len(there_and_back(app, world, plan, "SELECT * FROM t ORDER BY n")) == 1


@pytest.fixture
def tokyo(world):
    world.sql("SET GLOBAL time_zone = '+09:00'")
    yield
    world.sql("SET GLOBAL time_zone = SYSTEM")


DAILY = (
    "CREATE TABLE t (id INT {}, n INT, day DATE AS (date(at)) {}, at TIMESTAMP(3) NULL, KEY (day))"
)


@on(worlds.MySql)
@pytest.mark.parametrize("kind", ["STORED", "VIRTUAL"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_column_that_is_generated_from_a_time_keeps_the_servers_zone(
    app, world, tokyo, key, kind
):
    world.sql(DAILY.format(key, kind))
    world.sql("INSERT INTO t (id, at) SELECT id, '2026-03-01 02:00:00.250' FROM items")
    plan = tried(
        app,
        "UPDATE t SET n = 2 WHERE id = 1",
        "UPDATE t SET at = at + INTERVAL 1 DAY WHERE id = 2",
        "DELETE FROM t WHERE id = 3",
        "INSERT INTO t (id, at) VALUES (4, '2026-03-04 02:00:00'), (5, NULL)",
    )
    query = "SELECT dayofmonth(day) FROM t FORCE INDEX (day) ORDER BY day"
    assert there_and_back(app, world, plan, query) == [(None,), (1,), (2,), (4,)]
    assert world.sql("SELECT DISTINCT concat(at) FROM t") == [("2026-03-01 02:00:00.250",)]


@on(worlds.MySql)
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_a_value_that_was_generated_in_another_zone_is_shown_and_final(app, world, tokyo, key):
    world.sql(DAILY.format(key, "STORED"))
    with closing(world.connect()) as connection, connection.cursor() as cursor:
        cursor.execute("SET time_zone = '+00:00'")
        cursor.execute("INSERT INTO t (id, at) VALUES (1, '2026-02-28 17:00:00')")
    plan = tried(app, "UPDATE t SET n = 2")
    assert "# t: 1 updated (n: 1, day: 1)" in app.plans.diff(plan.id)
    assert [each.final for each in plan.done] == [True]


@servers
def test_a_child_that_is_shown_as_deleted_does_not_follow_a_replaced_parent(app, world):
    run(
        world,
        "CREATE TABLE tags (item INT, tag VARCHAR(9), PRIMARY KEY (item, tag), "
        "FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        "CREATE UNIQUE INDEX by_name ON items (name)",
        "INSERT INTO tags VALUES (1, 'sale'), (2, 'new')",
    )
    replace = {
        "mysql": "REPLACE INTO items VALUES (8, 'pen', -5)",
        "postgresql": "WITH old AS (DELETE FROM items WHERE id = 1 RETURNING *) "
        "INSERT INTO items SELECT 8, name, price FROM old",
    }
    plan = tried(app, replace[world.type], "UPDATE items SET id = 9 WHERE id = 2")
    refusal, _ = results(app, plan)
    assert "cannot be applied exactly" in refusal
    assert "tags" in refusal
    applied = there_and_back(app, world, plan, "SELECT * FROM tags ORDER BY item")
    assert applied == [(1, "sale"), (9, "new")]


@on(worlds.MySql)
def test_a_versioned_tables_history_is_added_to_and_not_rewritten(app, world):
    world.sql("ALTER TABLE items ADD SYSTEM VERSIONING")
    plan = tried(app, "UPDATE items SET price = 0 WHERE id = 2")
    run(world, *(f"UPDATE items SET price = {price} WHERE id = 2" for price in (8, 7)))
    there_and_back(app, world, plan)
    history = "SELECT price FROM items FOR SYSTEM_TIME ALL WHERE id = 2 ORDER BY row_start"
    assert world.sql(history) == [(7,), (8,), (7,), (0,), (7,)]


@on(worlds.Sqlite, worlds.DuckDb)
def test_a_new_columns_collation_hides_no_later_edit(app, world):
    plan = tried(app, "ALTER TABLE items ADD COLUMN size TEXT COLLATE NOCASE DEFAULT 'm'")
    app.plans.apply(plan.id)
    world.sql("UPDATE items SET size = 'M' WHERE id = 1")
    with pytest.raises(ConflictError, match=r"the values of items\.size"):
        app.plans.rollback(plan.id)
