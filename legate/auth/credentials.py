"""What each type of credential holds, and which of it is secret."""

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping

from legate.domain.errors import ConfigurationError, ToolAuthError
from legate.domain.validation import unknown

Values = Mapping[str, str]

_CLIENT = (("client_id",), ("client_secret", "username", "password"))
FIELDS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "api_key": (("api_key",), ()),
    "http_bearer": (("bearer_token",), ()),
    "basic": (("username", "password"), ()),
    "oauth2": _CLIENT,
    "oidc": _CLIENT,
    "service_account": (("service_account_key",), ()),
    "google_service_account": (("service_account_key",), ()),
    "custom": ((), ()),
}
"""The required and the optional fields. A custom credential has whichever it is given."""

PUBLIC_FIELDS = ("client_id", "username")
ENV = "ENV:"
_OWN_VARIABLES = ("LEGATE_MASTER_KEY", "LEGATE_API_TOKEN", "LEGATE_DATABASE_URL")
_MAX_CHARS = 65_536


def fields_of(type: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if type not in FIELDS:
        raise ConfigurationError(unknown("credential type", type, FIELDS))
    return FIELDS[type]


def checked(type: str, given: Mapping[str, object]) -> dict[str, str]:
    """Validate a credential's values, and return them for storing. No error quotes one."""
    required, optional = fields_of(type)
    values = {field: _checked(field, value) for field, value in given.items() if value is not None}
    if type == "custom" and not values:
        raise ConfigurationError("a credential of type custom needs at least one value")
    if type != "custom" and values.keys() - {*required, *optional}:
        fields = ", ".join((*required, *optional))
        raise ConfigurationError(f"a credential of type {type} takes only {fields}")
    if missing := [field for field in required if field not in values]:
        raise ConfigurationError(f"a credential of type {type} needs {' and '.join(missing)}")
    if type == "basic" and ":" in values["username"].removeprefix(ENV):
        raise ConfigurationError("a username for basic authentication cannot hold a colon")
    if not (key := values.get("service_account_key", ENV)).startswith(ENV):
        account_in(key)
    return values


def _checked(field: str, value: object) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", field):
        raise ConfigurationError("a field's name is lower-case letters, digits and underscores")
    return checked_value(field, value)


def checked_value(field: str, value: object) -> str:
    """Validate one value. `field` is how errors name it."""
    if not (isinstance(value, str) and value.strip() and len(value) <= _MAX_CHARS):
        raise ConfigurationError(f"{field} must be text of 1 to {_MAX_CHARS:,} characters")
    if re.search("[\0\ud800-\udfff]", value):
        raise ConfigurationError(f"{field} is not valid text")
    if re.fullmatch(r"\$\{[\w:]+}|env:\w+", value):
        raise ConfigurationError(f"{field}: to name a variable, write {ENV}NAME")
    if field == "bearer_token" and value.lower().startswith("bearer "):
        raise ConfigurationError("bearer_token: give the token alone, without the word Bearer")
    if value.startswith(ENV):
        if not re.fullmatch(r"ENV:[A-Za-z_]\w*", value, re.ASCII):
            raise ConfigurationError(f"{field}: {ENV} must be followed by a variable's name")
        if value.removeprefix(ENV) in _OWN_VARIABLES:
            raise ConfigurationError(f"{field}: {value} is Legate's own, and is never sent")
    return value if field == "password" else value.strip()


def account_in(key: str) -> dict[str, str]:
    try:
        account = json.loads(key)
        if all(isinstance(account[field], str) for field in ("client_email", "private_key")):
            return {field: value for field, value in account.items() if isinstance(value, str)}
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise ConfigurationError("service_account_key must be JSON with client_email and private_key")


def resolved(values: Values) -> dict[str, str]:
    found = {field: _lookup(value) for field, value in values.items()}
    if unset := [values[field] for field in found if not found[field]]:
        raise ToolAuthError(f"the variable {unset[0].removeprefix(ENV)} is not set")
    return found


def _lookup(value: str) -> str:
    return os.environ.get(value.removeprefix(ENV), "").strip() if value.startswith(ENV) else value


def secrets_in(given: Values) -> Iterator[str]:
    """Yield a credential's secrets, in each of the forms in which they are sent."""
    values = {field: _lookup(value) for field, value in given.items()}
    for field, value in values.items():
        if field == "service_account_key":
            # Line by line, which finds a private key however its line ends are spelt.
            for pem in re.findall(r"KEY-----(.*?)-----END", value.replace("\\/", "/"), re.DOTALL):
                yield from re.split(r"\\[nr]|\s", pem)
        elif field not in PUBLIC_FIELDS:
            yield value
    if values.get("username") and values.get("password"):
        yield basic(values)


def basic(values: Values) -> str:
    pair = f"{values['username']}:{values['password']}"
    return base64.b64encode(pair.encode(errors="surrogateescape")).decode()


def shown(values: Values) -> dict[str, str]:
    """Replace a credential's secrets with asterisks, which hide their length too."""
    return {
        field: value if field in PUBLIC_FIELDS or value.startswith(ENV) else "********"
        for field, value in values.items()
    }
