"""The parser of diffs, and their pages."""

import pytest

from legate.formatting.diff_pages import Pages
from legate.formatting.diffs import parse
from tests.plans.samples import DATABASE, GIT, OLDER_DATABASE, updates

pytestmark = pytest.mark.slow


def first_page(text):
    return list(Pages(parse(text)).page(1))


def test_a_hunk_is_as_long_as_its_counts_say_and_a_line_end_is_shown():
    assert list(parse(GIT).lines())[2:12] == [
        ("header", "+++ b/q.sql"),
        ("place", "@@ -1,4 +1,3 @@ updated"),
        ("removed", "--- comment"),
        ("removed", "----"),
        ("added", "+++i"),
        ("context", " # kept"),
        ("removed", "-end^M"),
        ("added", "+end"),
        ("place", "\\ No newline at end of file"),
        ("header", "diff --git a/old b/new"),
    ]


@pytest.mark.parametrize(
    "text", [DATABASE + GIT + OLDER_DATABASE + DATABASE, GIT[:80], "no diff\n+at all", "# a note"]
)
def test_no_line_is_lost(text):
    shown = [line.text for line in parse(text).lines()]
    assert shown == text.replace("\r", "^M").removesuffix("\n").split("\n")


def test_the_statements_come_first_and_only_labelled_rows_become_tables():
    excerpts = first_page(GIT + OLDER_DATABASE + DATABASE)
    assert [(each.section.file.name, each.form) for each in excerpts] == [
        *(
            (name, "lines")
            for name in ("(statements)", "q.sql", "a/old b/new", "items", "(schema)")
        ),
        *(("items", form) for form in ("updates", "rows", "rows")),
    ]
    assert excerpts[5].content == [
        ({"id": "1"}, [("price", "-5", "5"), ("email", '"A@x"', '"a@x"')]),
        ({"id": "2"}, [("price", "7", "null")]),
    ]
    assert excerpts[6].columns == ["id", "name", "photo"]


def test_values_keep_their_text_and_a_changed_key_is_a_changed_column():
    head = '--- "a/db/t\\012"\n+++ "b/db/t\\012"\n@@ -1 +1 @@ updated\n'
    rows = '-{"id": 1, "n": 1.10, "j": {"a": [1]}}\n+{"id": 2, "n": 1.1, "j": ", \\"x\\": "}\n'
    (excerpt,) = first_page(head + rows)
    assert excerpt.section.file.name == '"db/t\\012"'
    assert excerpt.content == [
        ({}, [("id", "1", "2"), ("n", "1.10", "1.1"), ("j", '{"a": [1]}', '", \\"x\\": "')])
    ]


@pytest.mark.parametrize("row", ['{"pin": [secret]}', "[1]", "{}", '{"a": 1, "a": 2}'])
def test_a_row_that_is_no_plain_object_is_shown_as_its_line(row):
    (excerpt,) = first_page(f"--- a/t\n+++ b/t\n@@ -1 +0,0 @@ deleted\n-{row}\n")
    assert excerpt.content == [("removed", f"-{row}")]


def test_every_row_and_line_is_on_exactly_one_page():
    pages = Pages(parse(GIT + updates(1200) + GIT))
    items = [item for n in range(pages.count) for e in pages.page(n + 1) for item in e.content]
    lines = list(parse(GIT).lines())
    assert (pages.count, items[:14], items[-14:]) == (3, lines, lines)
    assert [update.key["id"] for update in items[14:-14]] == [str(n) for n in range(1200)]
