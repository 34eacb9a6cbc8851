"""`legate auth`: credentials, schemes and URL mappings."""

from legate.cli.common import group

commands = group("Manage the credentials that tools use.")
