import pytest

from legate import Reply, Usage
from legate.formatting.wording import cost
from tests.kit import scripted


@pytest.fixture
def calls(app):
    for user, dollars in (("mia", 0.25), ("mia", 1), ("bo", None)):
        usage = Usage(input_tokens=1000, output_tokens=10, cost=dollars)
        scripted(app, [Reply(text="Hi.", usage=usage)])[0].ask("Hi", user_id=user)


@pytest.mark.usefixtures("calls")
def test_an_unknown_price_is_not_zero(cli):
    assert cli("usage", "--by", "user", "--by", "agent").out.splitlines() == [
        "USER  AGENT  CALLS  INPUT  OUTPUT  COST",
        "bo    a      1      1,000  10      unknown",
        "mia   a      2      2,000  20      $1.25",
        "",
        "Total: 3 calls · 3,000 → 30 tokens · cost unknown",
        "No price is known for 1 call; the rest cost $1.25.",
    ]
    assert cli("usage").out.split()[:4] == ["DAY", "AGENT", "MODEL", "USER"]


@pytest.mark.usefixtures("calls")
def test_filters(cli):
    options = ["--by", "user", "--user-id", "mia", "--since", "2001-01-01T09:00+01:00"]
    assert [row["cost"] for row in cli("usage", *options, "--json").json] == [1.25]
    for other in ("--agent=b", "--model=m", "--since=9999-01-01", "--until=0001-01-01"):
        assert cli("usage", other).err == "No model calls were found.\n"


def test_a_small_cost_does_not_read_as_none():
    costs = [None, 0, 0.00000123, 0.5, 1234.567]
    assert list(map(cost, costs)) == ["cost unknown", "$0", "$0.00000123", "$0.500", "$1,234.57"]
