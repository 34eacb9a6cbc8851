"""Put a key, a password or a token on an HTTP request."""

import re
from collections.abc import Mapping

import httpx

from legate.auth.credentials import Values, basic
from legate.auth.schemes import ApiKey, Basic, Options
from legate.domain.errors import ToolAuthError


def check_host(request: httpx.Request) -> None:
    """Refuse a Host header that differs from the URL: a proxy would send the credential there."""
    own = request.url.netloc.decode().lower()
    if request.headers.get("Host", own).lower() != own:
        raise ToolAuthError("the request's Host header names another host than its URL")


def present(request: httpx.Request, options: Options, values: Values) -> None:
    """Add a credential that needs no token to a request, as its scheme's options say."""
    if isinstance(options, Basic):
        return set_headers(request, {"Authorization": f"Basic {basic(values)}"})
    key = values.get("api_key") or values["bearer_token"]
    if not isinstance(options, ApiKey):
        return set_headers(request, {"Authorization": f"Bearer {key}"})
    key = options.prefix + key
    if options.location == "header":
        return set_headers(request, {options.parameter or "X-API-Key": key})
    name = options.parameter or "api_key"
    if options.location == "query":
        request.url = request.url.copy_set_param(name, key)
        return None
    if ";" in key:
        raise ToolAuthError("a cookie cannot hold a semicolon")
    cookies = (cookie.strip() for cookie in request.headers.get("Cookie", "").split(";"))
    others = [cookie for cookie in cookies if cookie and cookie.partition("=")[0] != name]
    return set_headers(request, {"Cookie": "; ".join([*others, f"{name}={key}"])})


def set_headers(request: httpx.Request, headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not re.fullmatch(r"[ -~]+", value):  # The HTTP library's own error would quote it.
            raise ToolAuthError(f"the header {name} can hold only printable ASCII characters")
        request.headers[name] = value
