"""The types of credentials and schemes, for interfaces that ask for their fields."""

from legate.auth.credentials import ENV, FIELDS, PUBLIC_FIELDS, fields_of
from legate.auth.schemes import MCP_OAUTH, TYPES

__all__ = ["ENV", "FIELDS", "MCP_OAUTH", "PUBLIC_FIELDS", "TYPES", "fields_of"]
