"""`legate agent`."""
