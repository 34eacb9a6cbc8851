from datetime import UTC, datetime

import pytest

from legate import ConfigurationError, ConflictError, NotFoundError
from legate.domain.api_tokens import (
    Principal,
    PrincipalCreated,
    PrincipalRevoked,
    check_name,
    check_role,
)
from tests.domain.deciding import given

CREATED = PrincipalCreated(name="ann", role="auditor", token_hash="hash")
NOW = datetime(2030, 1, 1, tzinfo=UTC)
CREATE = (Principal.create, CREATED, NOW)


def test_a_name_has_one_token_at_a_time():
    given(Principal()).when(*CREATE).then(CREATED)
    given(Principal(), CREATED).when(*CREATE).refuses(ConflictError, "already a token 'ann'")
    given(Principal(), CREATED, PrincipalRevoked()).when(*CREATE).then(CREATED)
    given(Principal(), CREATED.model_copy(update={"expires_at": NOW})).when(*CREATE).then(CREATED)


@pytest.mark.parametrize(
    ("check", "value", "message"),
    [
        (check_name, "a b", "name"),
        (check_name, "user:1", "name"),
        (check_role, "root", "unknown role"),
    ],
)
def test_a_bad_name_or_role_is_refused(check, value, message):
    with pytest.raises(ConfigurationError, match=message):
        check(value)


def test_a_token_is_revoked_once():
    revoke = (Principal.revoke, "ann", ["anna"])
    given(Principal(), CREATED).when(*revoke).then(PrincipalRevoked())
    again = given(Principal(), CREATED, PrincipalRevoked()).when(*revoke)
    again.refuses(NotFoundError, "did you mean 'anna'")
