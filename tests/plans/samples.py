"""Diffs of each form that plans record."""

DATABASE = """\
# items: 2 updated (price: 2, email: 1), 1 deleted, 1 inserted
--- a/(statements)
+++ b/(statements)
@@ -0,0 +1,2 @@
+UPDATE items SET price = abs(price), email = lower(email);
+DELETE FROM items WHERE id = 3;
--- a/(schema)
+++ b/(schema)
@@ -1,1 +1,1 @@
-VIEW v AS SELECT 1
+INDEX i ON items (price)
--- a/items
+++ b/items
@@ -1,2 +1,2 @@ updated
-{"id": 1, "price": -5, "email": "A@x"}
+{"id": 1, "price": 5, "email": "a@x"}
-{"id": 2, "price": 7}
+{"id": 2, "price": null}
@@ -1,1 +0,0 @@ deleted
-{"id": 3, "name": "café", "photo": "<300,000 bytes, sha256 ab12cd34ef567890>"}
@@ -0,0 +1,1 @@ inserted
+{"id": 4, "name": "<script>alert(1)</script>\\u001b[2J"}
"""
OLDER_DATABASE = """\
--- a/items
+++ b/items
@@ -1,2 +1,2 @@ the first of 3,000 removed and 3,000 added
-{"id": 1, "price": 1}
-{"id": 2, "price": 2}
+{"id": 1, "price": 3}
+{"id": 2, "price": 4}
"""
GIT = """\
diff --git a/q.sql b/q.sql
--- a/q.sql
+++ b/q.sql
@@ -1,4 +1,3 @@ updated
--- comment
----
+++i
 # kept
-end\r
+end
\\ No newline at end of file
diff --git a/old b/new
rename from old
rename to new
"""


def updates(count, table="big"):
    rows = (f'-{{"id": {n}, "price": {n}}}\n+{{"id": {n}, "price": null}}\n' for n in range(count))
    head = f"--- a/{table}\n+++ b/{table}\n@@ -1,{count} +1,{count} @@ updated\n"
    return f"# {table}: {count:,} updated (price: {count:,})\n{head}{''.join(rows)}"
