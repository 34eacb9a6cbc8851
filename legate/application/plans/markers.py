"""Marker files of plans whose apply or rollback has begun. This module is quick to import."""

from pathlib import Path

from legate.application.settings import Settings


def markers(settings: Settings) -> Path:
    """Return the folder that has a file for each plan to recover after a crash."""
    return settings.home.resolve() / "sandboxes" / "unsettled"
