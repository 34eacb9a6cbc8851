"""`legate session`."""
