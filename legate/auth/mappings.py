"""Match URLs against mappings' patterns. Scheme, host, port and path are compared separately."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

import httpx

from legate.domain.credentials import UrlMapping
from legate.domain.errors import ConfigurationError

_PORTS = {"http": 80, "https": 443}
_PLAIN = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<below>\*\.)?(?P<host>[\w.-]+|\[[0-9a-f:.]+\])"
    r"(?::(?P<port>\d{1,5}))?(?P<path>/[^?#\s]*)?",
    re.IGNORECASE,
)
_REGEX = re.compile(
    r"\^?(?P<scheme>https\??|http)://(?:(?P<below>(?:\[\^/\]|[^/])+?)\\?\.)??"
    r"(?P<host>(?:\w|\\?-)+(?:\\?\.(?:\w|\\?-)+)*)(?::(?P<port>\d{1,5}))?(?P<path>/.*?)?\$?"
)


@dataclass(frozen=True)
class Pattern:
    """A parsed URL pattern. `below` matches the subdomain. Without `path`, any path matches."""

    schemes: tuple[str, ...]
    below: re.Pattern[str] | None
    host: str
    port: int | None
    path: re.Pattern[str] | None

    def matches(self, url: httpx.URL) -> bool:
        if url.scheme not in self.schemes:
            return False
        host, usual = _host(url), _PORTS[url.scheme]
        if self.below:
            start = host.removesuffix(f".{self.host}")
            is_host = start != host and bool(self.below.fullmatch(start))
        else:
            is_host = host == self.host
        port = usual if url.port is None else url.port
        if not is_host or port != (self.port or usual):
            return False
        path = _path(url.raw_path.decode().partition("?")[0])
        return not self.path or bool(path and self.path.fullmatch(path))


def _host(url: httpx.URL) -> str:
    return url.raw_host.decode().lower().removesuffix(".")


def _path(raw: str) -> str | None:
    """Decode a path, except for its slashes. None if a server might read a `..` in it."""
    decoded = unquote(unquote(unquote(raw)))
    if any(part.partition(";")[0].strip() == ".." for part in re.split(r"[/\\]", decoded)):
        return None
    return "/".join(unquote(part).replace("/", "%2F") for part in raw.split("/"))


@lru_cache(1024)
def parse(text: str, regex: bool) -> Pattern:
    try:
        pattern = _from_regex(text) if regex else _from_plain(text)
        if pattern.below and not re.search(r"\.\D[^.]*$", pattern.host):
            raise ValueError("only what precedes a whole domain, such as example.com, may vary")
        if pattern.port is not None and not 0 < pattern.port < 2**16:
            raise ValueError("a port is a number from 1 to 65535")
    except (ValueError, re.error, httpx.InvalidURL) as error:
        shown = re.sub(r"[^/]*@|(?<=[?&])\w+=.*", "…", text)[:200]  # Either may be a secret.
        raise ConfigurationError(f"the pattern {shown!r} cannot be used: {error}") from None
    return pattern


def _from_plain(text: str) -> Pattern:
    if not (found := _PLAIN.fullmatch(text)):
        raise ValueError("write it as https://[*.]HOST[:PORT][/PATH], with no user or query")
    if (path := _path(found["path"] or "")) is None:
        raise ValueError("its path holds ..")
    prefix = re.escape(path.removesuffix("/*").rstrip("/")).replace(r"\*", "[^/]*")
    return Pattern(
        schemes=((found["scheme"] or "https").lower(),),
        below=re.compile(".+") if found["below"] else None,
        host=_host(httpx.URL(f"https://{found['host']}")),
        port=int(found["port"]) if found["port"] else None,
        path=re.compile(f"{prefix}(/.*)?", re.DOTALL) if prefix else None,
    )


def _from_regex(text: str) -> Pattern:
    """Split a regex by URL part, so that no `.*` or `|` can reach from one part into another."""
    if not (found := _REGEX.fullmatch(text)):
        raise ValueError(
            r"a regex spells out its scheme, domain and port, as in https://(eu|us)\.example\.com/.*"
        )
    return Pattern(
        schemes=("http", "https") if found["scheme"] == "https?" else (found["scheme"],),
        below=re.compile(found["below"], re.IGNORECASE) if found["below"] else None,
        host=_host(httpx.URL("https://" + found["host"].replace("\\", ""))),
        port=int(found["port"]) if found["port"] else None,
        path=re.compile(found["path"] or "/"),
    )


def first_match(mappings: Iterable[UrlMapping], url: httpx.URL) -> UrlMapping | None:
    return next((each for each in mappings if parse(each.pattern, each.regex).matches(url)), None)


def shadows(mapping: UrlMapping, plain: str) -> bool:
    """True if a mapping matches the start of a plain pattern's URLs, and so all of them."""
    url = plain.replace("*", "any-name")
    return bool(first_match([mapping], httpx.URL(url if "://" in url else f"https://{url}")))
