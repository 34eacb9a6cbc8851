"""Where a store is: in a file, or on a PostgreSQL server."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, unquote

from legate.domain.errors import ConfigurationError

_POSTGRES = re.compile(r"postgres(ql)?(\+psycopg)?://", re.I)
_RAW = re.compile(r"%(?![0-9a-fA-F]{2})|\s")
_MISSPELT = re.compile("[\0\ufffd\ud800-\udfff]")  # What a `%` that was meant as itself decodes to.
_PARTS = re.compile(
    r"(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?(?P<place>[^@?&=]*)(?:\?(?P<query>[^@]*))?"
)


@dataclass(frozen=True)
class PostgresUrl:
    """As text it has neither its password nor its query."""

    url: str = field(repr=False)
    shown: str
    password: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown


Location = Path | PostgresUrl


def location_of(url: str, folder: Path) -> Location:
    """A relative path is taken from `folder`. No error quotes more than the scheme."""
    if scheme := _POSTGRES.match(url):
        rest = url[scheme.end() :]
        # Otherwise a part of the password would be taken for the host, and shown.
        if (
            not (parts := _PARTS.fullmatch(rest))
            or _MISSPELT.search(unquote(rest))
            or _RAW.search(rest)
        ):
            raise ConfigurationError(
                "the database URL is not postgresql://USER:PASSWORD@HOST:PORT/NAME; within a "
                "part, write @ as %40, / as %2F, % as %25 and a space as %20"
            )
        in_query = parse_qs(parts["query"] or "").get("password", [""])[0]
        shown = f"postgresql://{parts['user'] + '@' if parts['user'] else ''}{parts['place']}"
        return PostgresUrl(
            f"postgresql://{rest}", shown, unquote(parts["password"] or "") or in_query
        )
    path = url.removeprefix("sqlite:///")
    if path in (url, "", ":memory:") or "?" in path:
        raise ConfigurationError(
            f"the database URL ({url.partition(':')[0][:20]}:...) is not sqlite:///PATH with the "
            "path of a file, or postgresql://USER:PASSWORD@HOST/NAME"
        )
    return folder / Path(path).expanduser()
