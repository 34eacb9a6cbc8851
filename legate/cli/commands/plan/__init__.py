"""`legate plan`."""
