import pytest

from legate import ConfigurationError, ConflictError, NotFoundError
from legate.domain.api_tokens import Principal, PrincipalCreated, PrincipalRevoked
from tests.domain.deciding import given

CREATED = PrincipalCreated(name="ann", role="auditor", token_hash="hash")
CREATE = (Principal.create, "ann", "auditor", "hash")


def test_a_name_has_one_token_at_a_time():
    given(Principal()).when(*CREATE).then(CREATED)
    given(Principal(), CREATED).when(*CREATE).refuses(ConflictError, "already a token 'ann'")
    given(Principal(), CREATED, PrincipalRevoked()).when(*CREATE).then(CREATED)


@pytest.mark.parametrize(
    ("name", "role", "message"), [("a b", "admin", "token's name"), ("ann", "root", "unknown role")]
)
def test_a_bad_name_or_role_is_refused(name, role, message):
    creating = given(Principal()).when(Principal.create, name, role, "hash")
    creating.refuses(ConfigurationError, message)


def test_a_token_is_revoked_once():
    revoke = (Principal.revoke, "ann", ["anna"])
    given(Principal(), CREATED).when(*revoke).then(PrincipalRevoked())
    again = given(Principal(), CREATED, PrincipalRevoked()).when(*revoke)
    again.refuses(NotFoundError, "did you mean 'anna'")
