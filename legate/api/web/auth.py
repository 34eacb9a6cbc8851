"""Credentials, schemes and URL mappings. No secret is ever sent back."""

from fastapi import Response

from legate.api.routes.auth import Values
from legate.api.web.forms import Fields, FormFields
from legate.api.web.pages import CurrentPage, Page
from legate.api.web.routing import page_router
from legate.application.credentials.types import FIELDS, MCP_OAUTH, PUBLIC_FIELDS, TYPES, fields_of
from legate.domain.errors import ConfigurationError, ConflictError

router = page_router()


@router.get("/auth")
def show_auth(page: CurrentPage) -> Response:
    auth = page.legate.auth
    return page.render(
        "auth.html",
        credentials=auth.credentials(),
        schemes=auth.schemes(),
        mappings=auth.mappings(),
        agents=[row.name for row in page.legate.agents.list()],
        credential_types=FIELDS,
        public_fields=PUBLIC_FIELDS,
        scheme_types={
            name: options.model_fields for name, options in TYPES.items() if name != MCP_OAUTH
        },
    )


@router.post("/ui/auth/credentials/create")
async def create_credential(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.auth.create_credential_async(
        fields["name"], fields["type"], **_values(fields)
    )
    return _back(page)


@router.post("/ui/auth/credentials/rotate")
async def rotate_credential(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.auth.rotate_credential_async(fields["name"], **_values(fields))
    return _back(page)


@router.post("/ui/auth/credentials/test")
async def check_credential(page: CurrentPage, fields: FormFields) -> Response:
    url, user_id, agent = (fields[name] or None for name in ("url", "user_id", "agent"))
    check = await page.legate.auth.test_credential_async(
        fields["name"], url, user_id=user_id, agent=agent, mapped_only=True
    )
    return await page.render_async("credential_check.html", check=check, link=None)


@router.post("/ui/auth/credentials/consent")
async def start_consent(page: CurrentPage, fields: FormFields) -> Response:
    link = await page.legate.auth.start_consent_async(
        fields["name"], user_id=fields["user_id"] or None
    )
    return await page.render_async("credential_check.html", check=None, link=link)


@router.post("/ui/auth/credentials/delete")
async def delete_credential(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.auth.delete_credential_async(fields["name"])
    return _back(page)


@router.post("/ui/auth/schemes/create")
async def create_scheme(page: CurrentPage, fields: FormFields) -> Response:
    type, options = fields["type"], {}
    for name in TYPES[type].model_fields if type in TYPES else ():
        if fields[key := f"{type}.{name}"]:
            options[name] = fields.json(key, name) if name == "parameters" else fields.text(key)
    await page.legate.auth.create_scheme_async(fields["name"], type, **options)
    return _back(page)


@router.post("/ui/auth/schemes/delete")
async def delete_scheme(page: CurrentPage, fields: FormFields) -> Response:
    await page.legate.auth.delete_scheme_async(fields["name"])
    return _back(page)


@router.post("/ui/auth/mappings/create")
async def create_mapping(page: CurrentPage, fields: FormFields) -> Response:
    scheme, agent, regex = fields["scheme"] or None, fields["agent"] or None, bool(fields["regex"])
    await page.legate.auth.create_mapping_async(
        fields["pattern"], fields["credential"], scheme, regex, agent
    )
    return _back(page)


@router.post("/ui/auth/mappings/delete")
async def delete_mapping(page: CurrentPage, fields: FormFields) -> Response:
    """Delete the mapping that the page showed, whose index may have changed since."""
    mappings = [each.model_dump() for each in await page.legate.auth.mappings_async()]
    if (shown := fields.json("mapping", "the mapping")) not in mappings:
        raise ConflictError("this mapping has been deleted already; reload the page")
    await page.legate.auth.delete_mapping_async(mappings.index(shown))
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
    return page.redirect(page.url("/auth"))
