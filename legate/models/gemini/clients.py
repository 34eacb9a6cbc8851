"""Make google-genai's clients from the environment. These functions block."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import TYPE_CHECKING

from legate.domain.errors import ConfigurationError
from legate.models import settings, transport
from legate.models.failures import one_line

if TYPE_CHECKING:
    from google.genai import Client, types

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_PROJECT, _LOCATION = "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"
_CREDENTIALS = "GOOGLE_APPLICATION_CREDENTIALS"


def gemini_client(model: str) -> Client:
    """Return a client of the Gemini API. An error names `model`."""
    key = _key()
    if not key:
        raise ConfigurationError(
            f"{model} needs a key: set GOOGLE_API_KEY or GEMINI_API_KEY",
            variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        )
    return _with_key(key, settings.base_url("GOOGLE_GEMINI_BASE_URL"), vertex=False)


def vertex_client(model: str) -> Client:
    """Return a client of Vertex AI, with default credentials, or with a key if that is all."""
    project, location = _identifier(_PROJECT), _identifier(_LOCATION)
    base_url = settings.base_url("GOOGLE_VERTEX_BASE_URL")
    if not (project or location or os.environ.get(_CREDENTIALS)) and (key := _key()):
        return _with_key(key, base_url, vertex=True)

    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.genai import Client

    try:
        credentials, own_project = google.auth.default(scopes=[_SCOPE])
    except (GoogleAuthError, OSError) as error:
        raise ConfigurationError(
            f"{model} needs credentials: run `gcloud auth application-default login`, or set"
            f" {_CREDENTIALS}, or GOOGLE_API_KEY alone for express mode"
            f" ({one_line(str(error.args[0] if isinstance(error, GoogleAuthError) else error))})",
            variables=(_CREDENTIALS, "GOOGLE_API_KEY"),
        ) from None
    if not (project or own_project):
        raise ConfigurationError(f"{model} needs a project: set {_PROJECT}", variables=(_PROJECT,))
    # The SDK refreshes the token in a thread.
    return Client(
        vertexai=True,
        credentials=credentials,
        project=project or own_project,
        location=location or "global",
        http_options=_options(base_url),
    )


def _key() -> str:
    return settings.api_key("GOOGLE_API_KEY") or settings.api_key("GEMINI_API_KEY")


def _identifier(variable: str) -> str:
    """Read a part of the address to which the token is sent."""
    value = os.environ.get(variable, "").strip()
    # A project of a domain is written `example.com:name`.
    if not re.fullmatch(r"[a-z0-9-]*" if variable == _LOCATION else r"([\w.-]+:)?[\w-]*", value):
        raise ConfigurationError(f"{variable} is not an id of lower-case letters, digits and -")
    return value


@cache
def _with_key(key: str, base_url: str, *, vertex: bool) -> Client:
    from google.genai import Client

    return Client(vertexai=vertex, api_key=key, http_options=_options(base_url))


def _options(base_url: str) -> types.HttpOptions:
    from google.genai import types

    return types.HttpOptions(base_url=base_url or None, httpx_async_client=transport.client())
