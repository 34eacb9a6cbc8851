"""Whichever filter leads, the pages are what testing every session would give."""

from itertools import combinations

import pytest

from legate import Agent, Legate
from legate.projections import session_filters, tables
from legate.testing import FunctionModel
from tests.kit import add
from tests.runtime.teams.kit import calling


@pytest.fixture
def crowded(home, monkeypatch):
    """Many eras, with sessions whose later turns come after newer sessions' first."""
    monkeypatch.setattr(session_filters, "_SAMPLE", 2)
    for module in (tables, session_filters):
        monkeypatch.setattr(module, "ERA", 32)
    with Legate() as app:
        options = {"planning_strategy": "react", "app": app}
        plain = Agent("plain", model=FunctionModel(lambda _: "Yes."), **options)
        adder = Agent(
            "adder", model=FunctionModel(calling("add", a=1, b=2)), tools=[add], **options
        )
        for number in [*range(12), 1, 6, 3]:
            (plain if number % 3 else adder).ask(
                "red fish" if number % 2 else "blue fish",
                session_id=f"s{number}",
                user_id="ann" if number < 8 else "bob",
            )
        yield app


def test_filters_combine_and_page(crowded):
    everything = crowded.sessions.list()
    middle = crowded.sessions.get("s7").created_at
    tests = {
        ("user_id", "ann"): lambda row: row.user_id == "ann",
        ("tool", "add"): lambda row: row.agent == "adder",
        ("q", "fish red"): lambda row: row.title == "red fish",
        ("since", middle): lambda row: row.updated_at >= middle,
        ("until", middle): lambda row: row.created_at < middle,
    }
    for given in (each for count in (1, 2, 5) for each in combinations(tests, count)):
        expected = [row.id for row in everything if all(tests[each](row) for each in given)]
        pages = [crowded.sessions.list(**dict(given), limit=3)]
        while cursor := pages[-1].next_cursor:
            pages.append(crowded.sessions.list(**dict(given), limit=3, cursor=cursor))
        assert [row.id for page in pages for row in page] == expected != [], given

    first = crowded.sessions.messages("s3")[0]
    assert (first.seq, "red fish") in [
        (row.seq, row.snippet) for row in crowded.sessions.list(q="red") if row.id == "s3"
    ]
    assert len(crowded.sessions.list(q="fish", cursor="9" * 18)) == 12
    assert crowded.sessions.list(q="fish", cursor="0") == []
