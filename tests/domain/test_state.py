import pytest

from legate.domain.session.state import Change, apply


@pytest.mark.parametrize(("old", "amount"), [(10**400, 0.5), (1e308, 1e308), ("x", 1), (True, 1)])
def test_a_sum_that_cannot_be_kept_starts_afresh(old, amount):
    assert apply({"n": old}, [Change(op="add", key="n", value=amount)]) == {"n": amount}
