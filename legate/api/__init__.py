"""The HTTP interface."""

from legate.api.app import create_app

__all__ = ["create_app"]
