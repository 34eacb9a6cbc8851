"""Models that run inside this process, on llama.cpp."""

from legate.models.local.model import LocalModel

__all__ = ["LocalModel"]
