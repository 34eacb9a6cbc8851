"""Log lines: the run that each belongs to, and how the `legate` command writes them."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from legate.domain.errors import ConfigurationError
from legate.domain.validation import unknown
from legate.runtime.masking import mask_record, masked

_FORMATS = ("text", "json")

_place: ContextVar[tuple[str | None, str | None]] = ContextVar("legate.place", default=(None, None))
_format = "text"


@contextmanager
def about(session_id: str, run_id: str | None = None) -> Iterator[None]:
    """Put these ids on what is logged meanwhile, also by the tasks and threads of tools."""
    token = _place.set((session_id, run_id))
    try:
        yield
    finally:
        _place.reset(token)


def use_format(name: str) -> None:
    global _format
    if name.lower() not in _FORMATS:
        raise ConfigurationError(unknown("log format", name, _FORMATS))
    _format = name.lower()


def line(record: logging.LogRecord) -> str:
    """For a handler that is called where the record was made, by any logger."""
    session_id, run_id = _place.get()
    message = masked(record.getMessage())
    trace = masked(logging.Formatter().formatException(record.exc_info)) if record.exc_info else ""
    if _format == "text":
        ids = f" (session {session_id!r}{f', run {run_id}' if run_id else ''})"
        return f"{record.levelname}: {message}{ids if session_id else ''}\n{trace}".rstrip()
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": message,
    }
    optional = {"session_id": session_id, "run_id": run_id, "traceback": trace}
    return json.dumps(fields | {name: value for name, value in optional.items() if value})


def _add_ids(record: logging.LogRecord) -> bool:
    record.session_id, record.run_id = _place.get()
    return True


# For the handlers of a program that sets up logging itself.
logging.getLogger("legate").addFilter(_add_ids)
logging.getLogger("legate").addFilter(mask_record)
