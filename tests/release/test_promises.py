from tests.release.surface import offered, promised


def test_all_that_was_promised_is_offered_and_nothing_is_offered_by_accident():
    now, kept = offered(), promised()
    assert sorted(kept - now) == [], "programs rely on these"
    assert sorted(now - kept) == [], "make them private, or run `python -m tests.release.surface`"
