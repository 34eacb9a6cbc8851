"""`legate auth`."""
