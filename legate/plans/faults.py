"""The errors that a plan records when a step fails, and their wording."""

from legate.domain.errors import LegateError

FAULTS = (LegateError, OSError)


def reason_of(error: Exception) -> str:
    """Return an error's text, which is never empty."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}"
    return str(error) or type(error).__name__
