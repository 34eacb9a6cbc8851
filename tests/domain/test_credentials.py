import pytest

from legate import ConfigurationError, ConflictError, NotFoundError
from legate.domain import credentials as c
from legate.domain.credentials import AuthRegistry, Scheme, UrlMapping
from tests.domain.deciding import given

TYPES = {"api_key", "basic"}
CRM = c.CredentialCreated(name="crm", type="api_key", secret="first")
HEADER = Scheme(name="header", type="api_key")
MAPPING = UrlMapping(pattern="crm.example", credential="crm", scheme="header")
MAPPED = (CRM, c.SchemeCreated(scheme=HEADER), c.MappingCreated(mapping=MAPPING))


def check_fit(scheme, credential_type):
    if scheme.type != credential_type:
        raise ConfigurationError(f"{scheme.name} cannot present {credential_type}")


def mapping_after(events, **changed):
    mapping = MAPPING.model_copy(update=changed)
    rules = TYPES, lambda pattern, regex: pattern.lower(), check_fit
    return given(AuthRegistry(), *events).when(AuthRegistry.create_mapping, mapping, *rules)


def test_a_credential_needs_a_free_and_valid_name():
    create = AuthRegistry.create_credential
    given(AuthRegistry()).when(create, "crm", "api_key", "first").then(CRM)
    given(AuthRegistry()).when(create, "a b", "api_key", "x").refuses(ConfigurationError, "name")
    given(AuthRegistry(), CRM).when(create, "crm", "basic", "x").refuses(ConflictError, "rotate it")
    deleted = given(AuthRegistry(), CRM, c.CredentialDeleted(name="crm"))
    deleted.when(create, "crm", "api_key", "first").then(CRM)


def test_of_two_rotations_from_the_same_values_the_second_is_refused():
    rotate = AuthRegistry.rotate_credential
    rotated = c.CredentialRotated(name="crm", type="api_key", secret="second")
    given(AuthRegistry(), CRM).when(rotate, "crm", "first", "second").then(rotated)
    late = given(AuthRegistry(), CRM, rotated).when(rotate, "crm", "first", "third")
    late.refuses(ConflictError, "has just been changed")


def test_an_unknown_credential_gets_a_suggestion():
    deleting = given(AuthRegistry(), CRM).when(AuthRegistry.delete_credential, "crn", False)
    deleting.refuses(NotFoundError, "did you mean 'crm'")


@pytest.mark.parametrize(
    ("command", "deleted"),
    [
        ((AuthRegistry.delete_credential, "crm"), c.CredentialDeleted(name="crm")),
        ((AuthRegistry.delete_scheme, "header", TYPES), c.SchemeDeleted(name="header")),
    ],
)
def test_what_is_mapped_is_deleted_only_with_its_mappings(command, deleted):
    mapped = given(AuthRegistry(), *MAPPED)
    mapped.when(*command, with_mappings=False).refuses(ConflictError, "mapped to crm.example")
    mapped.when(*command, with_mappings=True).then(c.MappingDeleted(mapping=MAPPING), deleted)


def test_a_scheme_is_created():
    creating = given(AuthRegistry()).when(AuthRegistry.create_scheme, HEADER, TYPES)
    creating.then(c.SchemeCreated(scheme=HEADER))


@pytest.mark.parametrize(
    ("name", "type", "error", "message"),
    [
        ("header", "basic", ConflictError, "exists"),
        ("basic", "basic", ConflictError, "name of a type"),
        ("custom", "basic", ConflictError, "name of a type"),
        ("other", "digest", ConfigurationError, "unknown scheme type"),
        ("", "basic", ConfigurationError, "name is 1 to 64"),
    ],
)
def test_a_scheme_needs_a_free_name_and_a_known_type(name, type, error, message):
    scheme = Scheme(name=name, type=type)
    creating = given(AuthRegistry(), *MAPPED).when(AuthRegistry.create_scheme, scheme, TYPES)
    creating.refuses(error, message)


def test_a_type_of_scheme_cannot_be_deleted():
    deleting = given(AuthRegistry()).when(AuthRegistry.delete_scheme, "basic", TYPES, False)
    deleting.refuses(ConflictError, "cannot be deleted")


def test_the_same_urls_are_mapped_once_for_each_agent():
    mapping_after(MAPPED[:2]).then(MAPPED[2])
    mapping_after(MAPPED, pattern="CRM.example").refuses(ConflictError, "mapping 0 is for the same")
    own = MAPPING.model_copy(update={"agent": "clerk"})
    mapping_after(MAPPED, agent="clerk").then(c.MappingCreated(mapping=own))


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        ({"credential": "shop"}, NotFoundError, "unknown credential"),
        ({"scheme": "cookie"}, NotFoundError, "unknown scheme"),
        ({"scheme": "basic"}, ConfigurationError, "cannot present api_key"),
        ({"agent": ""}, ConfigurationError, "cannot be empty"),
    ],
)
def test_a_mapping_needs_a_credential_and_a_scheme_that_fit(changed, error, message):
    mapping_after(MAPPED[:2], **changed).refuses(error, message)


def test_a_mapping_is_deleted_once():
    delete, deleted = AuthRegistry.delete_mapping, c.MappingDeleted(mapping=MAPPING)
    given(AuthRegistry(), *MAPPED).when(delete, MAPPING).then(deleted)
    again = given(AuthRegistry(), *MAPPED, deleted).when(delete, MAPPING)
    again.refuses(NotFoundError, "has just been deleted")
