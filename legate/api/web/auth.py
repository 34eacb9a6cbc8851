"""Credentials, schemes and URL mappings. No secret is ever sent back."""

from fastapi import Response

from legate.api.routes.auth import Values, check_trial
from legate.api.threads import on_own_thread
from legate.api.web.forms import Fields, Filled
from legate.api.web.pages import Page, ThePage
from legate.api.web.routing import page_router
from legate.auth.credentials import FIELDS, PUBLIC_FIELDS, fields_of
from legate.auth.schemes import TYPES
from legate.domain.errors import ConfigurationError, ConflictError

router = page_router()


@router.get("/auth")
def show_auth(page: ThePage) -> Response:
    auth = page.legate.auth
    return page.render(
        "auth.html",
        credentials=auth.credentials(),
        schemes=auth.schemes(),
        mappings=auth.mappings(),
        agents=[row.name for row in page.legate.agents.list()],
        credential_types=FIELDS,
        public_fields=PUBLIC_FIELDS,
        scheme_types={name: options.model_fields for name, options in TYPES.items()},
    )


@router.post("/ui/auth/credentials/create")
def create_credential(page: ThePage, fields: Filled) -> Response:
    page.legate.auth.create_credential(fields["name"], fields["type"], **_values(fields))
    return _back(page)


@router.post("/ui/auth/credentials/rotate")
@on_own_thread
def rotate_credential(page: ThePage, fields: Filled) -> Response:
    page.legate.auth.rotate_credential(fields["name"], **_values(fields))
    return _back(page)


@router.post("/ui/auth/credentials/test")
@on_own_thread
def check_credential(page: ThePage, fields: Filled) -> Response:
    trial = {name: fields[name] or None for name in ("url", "user_id", "agent")}
    check = check_trial(page.legate, fields["name"], **trial)
    return page.render("credential_check.html", check=check, link=None)


@router.post("/ui/auth/credentials/consent")
@on_own_thread
def start_consent(page: ThePage, fields: Filled) -> Response:
    link = page.legate.auth.start_consent(fields["name"], user_id=fields["user_id"] or None)
    return page.render("credential_check.html", check=None, link=link)


@router.post("/ui/auth/credentials/delete")
@on_own_thread
def delete_credential(page: ThePage, fields: Filled) -> Response:
    page.legate.auth.delete_credential(fields["name"])
    return _back(page)


@router.post("/ui/auth/schemes/create")
def create_scheme(page: ThePage, fields: Filled) -> Response:
    type, options = fields["type"], {}
    for name in TYPES[type].model_fields if type in TYPES else ():
        if fields[key := f"{type}.{name}"]:
            options[name] = fields.json(key, name) if name == "parameters" else fields.text(key)
    page.legate.auth.create_scheme(fields["name"], type, **options)
    return _back(page)


@router.post("/ui/auth/schemes/delete")
@on_own_thread
def delete_scheme(page: ThePage, fields: Filled) -> Response:
    page.legate.auth.delete_scheme(fields["name"])
    return _back(page)


@router.post("/ui/auth/mappings/create")
def create_mapping(page: ThePage, fields: Filled) -> Response:
    scheme, agent, regex = fields["scheme"] or None, fields["agent"] or None, bool(fields["regex"])
    page.legate.auth.create_mapping(fields["pattern"], fields["credential"], scheme, regex, agent)
    return _back(page)


@router.post("/ui/auth/mappings/delete")
def delete_mapping(page: ThePage, fields: Filled) -> Response:
    """A page that is out of date must not delete whichever mapping has moved into the place."""
    mappings = [each.model_dump() for each in page.legate.auth.mappings()]
    if (shown := fields.json("mapping", "the mapping")) not in mappings:
        raise ConflictError("this mapping has been deleted already; reload the page")
    page.legate.auth.delete_mapping(mappings.index(shown))
    return _back(page)


def _values(fields: Fields) -> dict[str, str]:
    required, optional = fields_of(type := fields["type"])
    values = {name: fields.text(f"{type}.{name}") for name in (*required, *optional)}
    for line in filter(str.strip, fields["custom.values"].split("\n")) if type == "custom" else ():
        name, equals, value = line.partition("=")
        if not equals:
            raise ConfigurationError("write each value on a line of its own, as name=value")
        values[name.strip()] = value
    return Values(values={name: value for name, value in values.items() if value}).literal()


def _back(page: Page) -> Response:
    return page.go(page.url("/auth"))
