"""Where a store is: in a file, or on a PostgreSQL server."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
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
    """A PostgreSQL URL. Its `str` leaves out the password and the query."""

    url: str = field(repr=False)
    shown: str
    password: str = field(repr=False)

    def __str__(self) -> str:
        return self.shown


Location = Path | PostgresUrl


def location_of(url: str, folder: Path) -> Location:
    """Parse a database URL, with paths relative to `folder`. Errors quote only the scheme."""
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


def folder_for_replaced(parent: Path) -> Path:
    """Create a folder to keep the store that a restore replaces."""
    folder = parent / f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    folder.mkdir(0o700, parents=True)
    return folder


def replaced_folders(parent: Path) -> list[Path]:
    return sorted(parent.glob("replaced-????????T*"))
