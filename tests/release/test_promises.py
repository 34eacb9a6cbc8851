from tests.release.surface import offered, promised, shown


def test_all_that_was_promised_is_offered_and_the_promises_are_what_the_docs_show():
    offers, promises = offered(), promised()
    in_docs = shown(offers)
    assert sorted(promises - offers.keys()) == [], "programs rely on these"
    assert sorted(in_docs - promises) == [], "run `python -m tests.release.surface`"
    assert sorted(promises - in_docs) == [], "the docs showed these, and must go on doing so"


def test_a_name_is_shown_only_by_the_code_of_one_page_for_users(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("`app.sessions.fork(id, 3)` takes a model.")
    (tmp_path / "docs/other.md").write_text("`new_id`")
    (tmp_path / "docs/architecture.md").write_text("`app.sessions.diff`")
    lines = shown(offered(), tmp_path)
    assert "legate.Legate.sessions.fork" in lines
    assert "legate.Legate.sessions.fork(2: at)" in lines
    assert "legate.Legate.sessions.fork(model)" not in lines
    assert "legate.Legate.sessions.fork(new_id)" not in lines
    assert "legate.Legate.sessions.diff" not in lines
