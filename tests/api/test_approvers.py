"""Who a token stands for when it decides."""

import pytest

from tests.application.runs.shop import Shop

pytestmark = pytest.mark.slow


def test_a_token_is_one_person_and_only_an_admins_names_others(api, legate):
    shop = Shop(legate, approvers=2)
    path = f"/pending/{shop.ask('refund 80').pending[0].id}/approve"
    ann = {"Authorization": f"Bearer {legate.tokens.create('ann', 'operator').token}"}
    assert api.post(path, json={"arguments": {"amount": "x"}}, headers=ann).status_code == 422
    first = api.post(path, json={"arguments": {"amount": 50}}, headers=ann).json()
    assert first["pending"][0]["approved_by"] == ["token:ann"]
    assert api.post(path, json={"revision": 1}, headers=ann).status_code == 409
    assert api.post(path, json={"revision": 1, "actor": "bob"}, headers=ann).status_code == 403
    assert api.post(path, json={"revision": 1, "actor": "ann"}).status_code == 409
    assert api.post(path, json={"actor": "bob"}).status_code == 409
    assert api.post(path, json={"revision": 1, "actor": "bob"}).json()["success"]
    assert shop.paid == [50]
    assert legate.audit.log(action="pending.decided")[0].actor == "bob via api"
