"""The ids that Legate makes for sessions, and how much of one stands for the whole."""

import re

from legate.domain.errors import NotFoundError

GENERATED_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
SHORT_ID_CHARS = 8


def check_names_whole(reference: str, session_id: str) -> None:
    """A prefix to change a session must be of a generated id: `ticket-1` is not `ticket-12`."""
    if reference not in ("last", session_id) and not stands_for(reference, session_id):
        raise NotFoundError(
            f"unknown session {reference!r}; to change one such as {session_id!r}, give its whole "
            f"id, or {SHORT_ID_CHARS} or more characters of a generated one"
        )


def stands_for(prefix: str, session_id: str) -> bool:
    return len(prefix) >= SHORT_ID_CHARS and bool(GENERATED_ID.fullmatch(session_id))
